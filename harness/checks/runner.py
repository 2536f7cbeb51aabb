"""Runs the checks on each case. The first failure ends the evaluation."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.checks.base import Check, CheckKind, Step, skip_on_oom
from harness.results.schema import EvaluationError
from harness.spec.job import Job, Workload
from harness.trials.pair import ModelPair
from harness.trials.trial import SCRATCH, Instance
from harness.worker.protocol import Discard


@dataclass(frozen=True)
class RunningCheck:
    """The check that is running, or that ran last. It has no name while the models are being constructed."""

    case: str
    name: str = ""
    kind: CheckKind = "first"


class CheckRunner:
    def __init__(self, checks: Sequence[Check], pair: ModelPair) -> None:
        self._checks, self._pair = checks, pair
        self.last_check = RunningCheck(pair.job.workloads[0].case)
        # The instance of each further case, once it has passed its checks.
        self.checked_cases: dict[str, Instance] = {}

    def run_step(self, step: Step, instance: Instance) -> None:
        """Run the enabled checks of one step, on each workload of the instance's case."""
        pair = self._pair
        workloads = [workload for workload in pair.job.workloads if workload.case == instance.workload.case]
        for workload, each in itertools.product(workloads, self._checks):
            if not each.is_due(step, workload, pair):
                continue
            self.last_check = RunningCheck(workload.case, each.run.__name__, each.kind)
            series = pair.seeds.for_check(f"{workload.case} {each.run.__name__}")
            with instance.running(workload), contextlib.nullcontext() if each.times_calls else series:
                if each.description:
                    skip_on_oom(each.run, each.description, pair, instance)
                else:
                    each.run(pair, instance)

    def run_cases(self, main: Instance) -> None:
        """Run the steps `EVERY_CASE` and `MAIN_CASE`."""
        self.run_step(Step.EVERY_CASE, main)
        self.run_step(Step.MAIN_CASE, main)
        for workloads in _by_model(self._pair.job):
            last = None
            for workload in workloads:
                self.checked_cases[workload.case] = last = self._run_case(workload, last)
        for client in (self._pair.reference.client, self._pair.solution):
            client.worker.ask(Discard(SCRATCH))

    def _run_case(self, workload: Workload, last: Instance | None) -> Instance:
        """Check a further case, on new models or on those of the `last` one."""
        self.last_check = RunningCheck(workload.case)
        try:
            instance = Instance(SCRATCH, workload, self._pair.reference.input_source(workload))
            if last:
                instance.changes, instance.matching, instance.steps = last.changes, last.matching, last.steps
            else:
                self._pair.models.construct(instance)
            self.run_step(Step.EVERY_CASE, instance)
        except EvaluationError as error:
            values = ", ".join(f"{name}={value!r}" for name, value in workload.constants.items())
            raise error.within(f"In case {workload.case!r} ({values})") from None
        return instance


def _by_model(job: Job) -> list[list[Workload]]:
    """Group the further cases that can use the same models, which may take seconds to construct."""
    ignored = job.problem.rules.input_constants if job.problem.rules else ()
    groups: dict[str, list[Workload]] = defaultdict(list)
    for workload in job.further_cases:
        sizes = {name: value for name, value in workload.constants.items() if name not in ignored}
        groups[repr(sizes) if ignored else workload.case].append(workload)
    return list(groups.values())
