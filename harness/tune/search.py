"""Finds the fastest configuration that is right, and measures it again."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import UsageError
from harness.results.schema import Result
from harness.results.weighting import weighted_speedup
from harness.scheduling.batch_scheduler import BatchScheduler
from harness.spec.job import ALL_CASES, Job, Progress
from harness.spec.tuning import tuned
from harness.timing.stopping import FEWEST_ROUNDS

MAX_CONFIGURATIONS = 1024
# With more than this many, each first gets brief checks and a rough timing, and only the fastest few go on.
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

    def screen(group: Sequence[Configuration], activity: str, change: Callable[[Job], Job]) -> None:
        judge(group, activity, change)
        for each in group:
            each.is_dropped = each.result.status == "pass"

    def shortlists() -> Iterator[Sequence[Configuration]]:
        """Yield those among which to look for the winner. A further list is needed if they all fail."""
        if len(configurations) <= MAX_FULLY_JUDGED:
            judge(configurations, "tuning")
            yield configurations
            return
        screen(configurations, "tuning roughly", _rough)
        # The emulator takes no times, so there none is dropped.
        judge([each for each in configurations if each.is_dropped and not each.speedup], "tuning")
        while finalists := _fastest([each for each in configurations if each.is_dropped], _FINALISTS):
            screen(finalists, "tuning the fastest", _briefly_checked)
            yield finalists

    for shortlist in shortlists():
        while best := _fastest(shortlist, 1):
            leader, confirmation = best[0], dataclasses.replace(best[0])
            unchecked = [each for each in best[1:] if each.is_dropped]
            judge([confirmation, *unchecked], "tuning: measuring the winner again", _with_new_seed)
            leader.is_dropped = False
            if confirmation.speedup:
                confirmation.result.settings["is_winner"] = True
                return Tuning(configurations, confirmation)
            leader.result = confirmation.result
    return Tuning(configurations)


def _with_new_seed(job: Job) -> Job:
    seed = job.options.seed
    return dataclasses.replace(
        job, options=dataclasses.replace(job.options, seed=None if seed is None else seed + 1)
    )


def _briefly_checked(job: Job) -> Job:
    """A new process, with its context on the GPU, would take longer than all the rest of this."""
    policy = dataclasses.replace(
        job.policy,
        name=f"{job.policy.name}-rough",
        trials=1,
        checks=tuple(each for each in job.policy.checks if each == "cases"),
        probes="none",
        check_accesses=False,
        traces_kernels=False,
        file_hash=None,
    )
    return dataclasses.replace(job, policy=policy, shares_worker=True)


def _rough(job: Job) -> Job:
    timing = dataclasses.replace(
        job.policy.timing, warmup_seconds=0.02, min_rounds=FEWEST_ROUNDS, max_rounds=FEWEST_ROUNDS
    )
    return _briefly_checked(dataclasses.replace(job, policy=dataclasses.replace(job.policy, timing=timing)))


def _fastest(configurations: Sequence[Configuration], count: int) -> list[Configuration]:
    """Return that many of those that have passed, with the fastest first, and then the best for each case."""
    timed = [each for each in configurations if each.speedup]
    fastest = sorted(timed, key=lambda each: -each.speedup)[:count]
    return list({id(each): each for each in (*fastest, *_best_by_case(timed).values())}.values())


def _best_by_case(configurations: Sequence[Configuration]) -> dict[str, Configuration]:
    cases = dict.fromkeys(timing.case or "" for each in configurations for timing in each.result.timings)
    return {case: max(configurations, key=lambda each: each.speedup_in(case)) for case in cases}
