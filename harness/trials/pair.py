"""A reference and a solution side by side, which a check calls on the same inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.clients.model import CallResult, ModelClient
from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerError
from harness.correctness.answers import STATE
from harness.correctness.metrics import nonfinite_share
from harness.results.codes import Code
from harness.results.schema import Result
from harness.spec.job import Job, Progress
from harness.targets.base import Trace
from harness.trials.constructor import Constructor
from harness.trials.reference import Reference
from harness.trials.trial import Instance, Trial, WeightPaths
from harness.worker.call import Call
from harness.worker.protocol import ReadsTf32Switch, RollBack
from harness.worker.tensors import ALIGNMENT, Inputs


@dataclass(frozen=True)
class Tf32:
    """How calls treat cuDNN's TF32, which is on by default."""

    # Whether the first mismatch should start the checks again with it off, if it may have had an effect.
    is_suspected: bool = False
    # Whether untimed calls have it off.
    is_off: bool = False
    # The least error that is allowed in a call which has it on.
    error: float = 0


class ModelPair:
    # What each side ran in the timed mode. It is set before the checks of `Step.TRACED`.
    traces: tuple[Trace, Trace]

    def __init__(
        self,
        runtime: Runtime,
        job: Job,
        result: Result,
        reference: Reference,
        solution: ModelClient,
        progress: Progress,
    ) -> None:
        self.runtime, self.job, self.result, self.progress = runtime, job, result, progress
        self.reference, self.solution = reference, solution
        self.problem, self.policy, self.target = job.problem, job.policy, reference.target
        self.training, self.criteria = reference.training, reference.criteria
        self.seeds, self.memory = reference.session.seeds, reference.memory
        self.models = Constructor(reference, solution)
        self.tf32 = Tf32()
        self._slowest_reference_ms = 0.0

    def reads_tf32_switch(self) -> bool:
        """Return whether the solution has been seen to, so far."""
        return self.solution.worker.ask(ReadsTf32Switch())

    def draw(self, instance: Instance) -> Inputs:
        return self.reference.draw(instance.inputs, instance.workload)

    def new_call(self, instance: Instance, **options: Any) -> Call:
        """Return a call of the instance's workload. `options` set any field of `Call`."""
        defaults = {
            "training": self.training,
            "backward": instance.workload.phase == "backward",
            "without_tf32": self.tf32.is_off and not options.get("timed"),
            "seed": self.seeds.next("calls"),
            "max_steps": self.job.shrinking.max_steps,
        }
        return self.reference.reporting_answer(Call(instance.name, **{**defaults, **options}))

    def state_paths(self, instance: Instance, parameters: bool = False) -> WeightPaths:
        """Return the weights to compare after a call. Parameters can be large, so they must be asked for."""
        matching = instance.matching
        groups = [
            group
            for group in matching.groups
            if "state" in self.policy.checks
            and matching.starts_equal(group)
            and (parameters or not matching.first(group)[0].is_parameter)
        ]
        return matching.paths(groups, STATE)

    def trial(
        self,
        instance: Instance,
        inputs: Inputs | None = None,
        state: WeightPaths = ({}, {}),
        gradients: WeightPaths = ({}, {}),
        **options: Any,
    ) -> Trial:
        """Call both models, on new inputs unless some are given. `options` set any field of `Call`."""
        self._bring_into_step(instance)
        inputs = inputs or self.draw(instance)
        call = self.new_call(instance, **options)
        reference_call = call.for_reference().reporting(state=state[0], gradients=gradients[0])
        expected = self.reference.run(reference_call, inputs)
        solution_call = call.reporting(state=state[1], gradients=gradients[1])
        actual = self.run_solution(instance, solution_call, inputs, expected)
        return Trial(instance, inputs, reference_call, expected, actual, lambda: self.draw(instance))

    def try_inputs(
        self, instance: Instance, inputs: Inputs, redraw: Callable[[], Inputs], kind: str
    ) -> Trial | None:
        """Call both models on inputs that the problem didn't draw.

        Return None if the reference can't take them: it raises, dies, or gives more NaN than usual.
        """
        self._bring_into_step(instance)
        call = self.new_call(instance)
        try:
            expected = self.reference.run(call, inputs)
        except WorkerError as error:
            if error.finding.code == Code.OUT_OF_MEMORY:
                raise
            if error.is_fatal:
                self.reference.restart()
                self.models.construct(instance)
                return None
        else:
            if nonfinite_share(expected.tensors.values()) <= 2 * instance.nonfinite_share:
                actual = self.run_solution(instance, call, inputs, expected)
                return Trial(instance, inputs, call, expected, actual, redraw, kind)
        self.reference.client.worker.ask(RollBack(instance.name))
        return None

    def _bring_into_step(self, instance: Instance) -> None:
        if instance.is_out_of_step and instance.is_stateful:
            self.models.construct(instance)

    def run_solution(
        self, instance: Instance, call: Call, inputs: Inputs, expected: CallResult
    ) -> CallResult:
        if limit := self.policy.call_timeout:
            self._slowest_reference_ms = max(self._slowest_reference_ms, expected.wall_ms)
            self.solution.worker.call_timeout = limit.seconds(self._slowest_reference_ms / 1e3)
        instance.steps += call.training
        self.memory.make_room_for(call)
        self.reserve_outputs([expected])
        return self.solution.run(self.reference.reporting_answer(call), inputs)

    def reserve_outputs(self, expected: Sequence[CallResult]) -> None:
        """Make room for the solution's answers to the calls of one request."""
        # In another order, the same outputs need other padding.
        padded = sum(each.report.outputs.size + ALIGNMENT * len(each.outputs) for each in expected)
        size = max(self.reference.client.buffers["outputs"].size, padded)
        self.solution.reserve("outputs", size)
        self.solution.max_output_bytes = size * self.criteria.output_growth
