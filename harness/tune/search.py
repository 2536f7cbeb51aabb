"""Finds the fastest configuration that is right, and measures it again."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import UsageError
from harness.results.schema import Result
from harness.results.weighting import weighted_speedup
from harness.scheduling.batch_scheduler import BatchScheduler
from harness.spec.job import ALL_CASES, Job, Progress
from harness.spec.tuning import tuned

MAX_CONFIGURATIONS = 1024
# With more than this many, each first gets a rough timing and no probes, and only the fastest few go on.
MAX_FULLY_JUDGED, _FINALISTS = 16, 6


@dataclass
class Configuration:
    values: dict[str, Any]
    job: Job
    result: Result = dataclasses.field(default_factory=Result)
    is_dropped: bool = False

    @property
    def speedup(self) -> float:
        """It is 0 for one that failed or wasn't timed."""
        found = weighted_speedup(self.job.problem, self.result)
        return found.ratio if found and self.result.status == "pass" else 0

    def speedup_in(self, case: str) -> float:
        timings = [each for each in self.result.timings if each.case == case]
        return dataclasses.replace(self, result=dataclasses.replace(self.result, timings=timings)).speedup


@dataclass
class Tuning:
    configurations: list[Configuration]
    # The winner's result on new inputs and new samples.
    confirmation: Configuration | None = None

    @property
    def best_by_case(self) -> dict[str, Configuration]:
        return _best_by_case([each for each in self.configurations if not each.is_dropped])


def configurations_of(job: Job, choices: Mapping[str, Sequence[Any]]) -> list[Configuration]:
    if (count := math.prod(map(len, choices.values()))) > MAX_CONFIGURATIONS:
        raise UsageError(f"--tune gives {count} configurations. Give it at most {MAX_CONFIGURATIONS}.")
    if not job.policy.timing.enabled:
        raise UsageError(
            f"--tune needs timings, and the policy {job.policy.name} takes none. Choose another."
        )
    if not (job.options.case or job.options.constants):
        job = dataclasses.replace(job, options=dataclasses.replace(job.options, case=ALL_CASES))
    points = (dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values()))
    return [
        Configuration(each, dataclasses.replace(job, solution=tuned(job.solution, each))) for each in points
    ]


def tune(configurations: list[Configuration], scheduler: BatchScheduler, progress: Progress) -> Tuning:
    def judge(
        group: Sequence[Configuration], activity: str, change: Callable[[Job], Job] = lambda job: job
    ) -> None:
        done, lock = itertools.count(1), threading.Lock()

        def keeper(configuration: Configuration) -> Callable[[Result], None]:
            def keep(result: Result) -> None:
                result.settings["tuned"] = configuration.values
                configuration.result, configuration.is_dropped = result, False
                with lock:
                    progress(f"{activity}, {next(done)} of {len(group)}")

            return keep

        scheduler.evaluate_batch((change(each.job), keeper(each)) for each in group)

    if len(configurations) <= MAX_FULLY_JUDGED:
        judge(configurations, "tuning")
    else:
        judge(configurations, "tuning roughly", _rough)
        for each in configurations:
            each.is_dropped = each.result.status == "pass"
    while True:
        leader = max(
            (each for each in configurations if not each.is_dropped),
            key=lambda each: each.speedup,
            default=None,
        )
        if leader and leader.speedup:
            judge(
                [confirmation := dataclasses.replace(leader)],
                "tuning: measuring the winner again",
                _with_new_seed,
            )
            if confirmation.speedup:
                confirmation.result.settings["is_winner"] = True
                return Tuning(configurations, confirmation)
            leader.result = confirmation.result
        elif finalists := _finalists([each for each in configurations if each.is_dropped and each.speedup]):
            judge(finalists, "tuning the fastest")
        else:
            return Tuning(configurations)


def _with_new_seed(job: Job) -> Job:
    seed = job.options.seed
    return dataclasses.replace(
        job, options=dataclasses.replace(job.options, seed=None if seed is None else seed + 1)
    )


def _rough(job: Job) -> Job:
    """A new process, with its context on the GPU, would take longer than all the rest of this."""
    timing = dataclasses.replace(
        job.policy.timing, warmup_seconds=0.02, budget_seconds=0.1, min_rounds=6, max_rounds=10
    )
    policy = dataclasses.replace(
        job.policy,
        name=f"{job.policy.name}-rough",
        timing=timing,
        probes="none",
        check_accesses=False,
        traces_kernels=False,
        file_hash=None,
    )
    return dataclasses.replace(job, policy=policy, shares_worker=True)


def _finalists(rough: Sequence[Configuration]) -> list[Configuration]:
    fastest = sorted(rough, key=lambda each: -each.speedup)[:_FINALISTS]
    return list({id(each): each for each in (*fastest, *_best_by_case(rough).values())}.values())


def _best_by_case(configurations: Sequence[Configuration]) -> dict[str, Configuration]:
    cases = dict.fromkeys(timing.case or "" for each in configurations for timing in each.result.timings)
    return {case: max(configurations, key=lambda each: each.speedup_in(case)) for case in cases}
