"""Makes a probe's calls, and gets both workers back on their feet after any outcome."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from harness.clients.model import CallResult, ModelClient
from harness.clients.observations import Observations
from harness.clients.worker import WorkerError
from harness.correctness.metrics import is_all_finite
from harness.probes import outcomes
from harness.probes.attempt import Outcome, ProbeCall, SkippedError
from harness.probes.comparison import compare, require_mask
from harness.probes.sizes import Shape, Sizes
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Result
from harness.trials.examine import MismatchError, rejection
from harness.trials.pair import ModelPair
from harness.trials.trial import NO_CHANGES, Instance, Trial
from harness.worker import arrangements
from harness.worker.call import Call, Traps
from harness.worker.poison import POISON_BYTES
from harness.worker.protocol import LARGE_WEIGHT_ELEMENTS, WeightChanges
from harness.worker.tensors import Inputs

_NAME = "probe"
# A call may compile for a new shape, as the slowest so far did. It gets this many times that, or the seconds.
_TIME_FACTOR, _MIN_SECONDS = 5, 20


class Prober:
    def __init__(
        self, pair: ModelPair, main: Instance, sizes: Sizes, start_solution: Callable[[], ModelClient]
    ) -> None:
        """`start_solution` returns a new worker that is importing the solution."""
        self.sizes, self.main, self._start_solution = sizes, main, start_solution
        self._first_pair, self._first_observations = pair, pair.solution.worker.observations
        self._poison = POISON_BYTES[0] if pair.solution.can_be_watched else None
        self._config = 0 if pair.solution.config_count else None
        self._seconds = max(_MIN_SECONDS, _TIME_FACTOR * pair.solution.longest_ms / 1e3)
        self._pair = self._paired_with(pair.solution)
        self._instance: Instance | None = main
        self._built_for: Shape = sizes.start
        self._is_settled = False
        # Whether a sampled launch may have left the solution's own state broken.
        self._is_spoilt = False
        # Whether the models' answers are known not to depend on their earlier calls.
        self.is_stateless = False

    def close(self) -> None:
        self._first_pair.solution.worker.observations = self._first_observations

    def _paired_with(self, solution: ModelClient) -> ModelPair:
        """What the rules note of a probe stays out of the result."""
        first = self._first_pair
        pair = ModelPair(first.runtime, first.job, Result(), first.reference, solution, first.progress)
        pair.tf32, pair.models.unseeded_weights = first.tf32, first.models.unseeded_weights
        pair.memory.solution = solution
        solution.worker.timeout, solution.worker.call_timeout = first.policy.timeout, self._seconds
        return pair

    @property
    def pair(self) -> ModelPair:
        return self._pair

    @property
    def phases(self) -> list[bool]:
        """For each pass that is checked, whether it is the backward one."""
        return [False, True] if self._pair.job.checks_gradients else [False]

    def attempt(self, call: ProbeCall) -> Outcome:
        return self.outcome_of(lambda: self.require(call, self.instance(call.shape)))

    def outcome_of(self, probe: Callable[[], object]) -> Outcome:
        """Run a probe, which raises unless the solution is right."""
        self._recover()
        worker = self._pair.solution.worker
        worker.observations = Observations(worker.builds)
        try:
            probe()
            if early := worker.observations.hazards.get(Code.UNJOINED_WORK):
                raise EvaluationError.of("incorrect", early)
            return Outcome("right")
        # torch raises RuntimeError where it can't arrange or compare a rare type.
        except (SkippedError, EvaluationError, RuntimeError) as error:
            outcome = outcomes.outcome_of(error, worker)
        finally:
            self._is_spoilt = worker.observations.is_spoilt
        self._is_settled, self._instance = False, None
        return outcome

    def _recover(self) -> None:
        """Replace a worker that has ended or hangs."""
        if self._is_settled and not self._is_spoilt:
            return
        self._is_settled = True
        if not self._pair.reference.client.worker.recovers():
            self._pair.reference.restart()
            self._instance = None
        if self._is_spoilt or not self._pair.solution.worker.recovers():
            self._pair.solution.close()
            self._pair, self._instance = self._paired_with(self._start_solution()), None
        if self._pair.memory.is_tight():
            self._pair.memory.release()

    def instance(self, shape: Shape, is_kept: bool = False) -> Instance:
        """Return new models for a shape. The last ones are used again if they are large, or `is_kept`."""
        pair, last = self._pair, self._instance
        workload = replace(self.main.workload, sizes=self.sizes.constants(shape))
        instance = Instance(_NAME, workload, pair.reference.input_source(workload))
        is_alike = all(
            shape[each.name] == self._built_for[each.name]
            for each in self.sizes.items
            if each.is_constructors
        )
        if last and is_alike and (is_kept or (self.is_stateless and _is_large(last))):
            return replace(last, workload=workload, inputs=instance.inputs, own_errors={})
        pair.models.construct(instance)
        if self.main.changes != NO_CHANGES:
            way, matching = self.main.changes[1], instance.matching
            loads = replace(way, loads=matching.loads) if way.loads else way
            instance.changes = WeightChanges(), loads
            pair.models.construct(instance)
        if instance.matching.unmatched != self.main.matching.unmatched:
            raise SkippedError("At these sizes, the two models' weights can't be matched.")
        self._instance, self._built_for = instance, shape
        return instance

    def draw(self, call: ProbeCall, instance: Instance) -> Inputs:
        inputs = self._pair.draw(instance)
        tensors = arrangements.resized(inputs.tensors, self.sizes.lengths(call.shape))
        changes = {
            number: arrangements.changed(tensors, number, name) for number, name in call.changes.items()
        }
        return replace(inputs, tensors=[changes.get(number, each) for number, each in enumerate(tensors)])

    def new_call(self, call: ProbeCall, instance: Instance, backward: bool = False) -> Call:
        """Return the solution's call. It uses one configuration of an autotuner, since tuning is slow."""
        traps = Traps(
            self._poison if call.arrangement.is_ordinary else None,
            config=self._config,
            limits_blocks=call.limits_blocks,
        )
        made = self._pair.new_call(instance, backward=backward, traps=traps, arrangement=call.arrangement)
        # A call on another stream is made twice.
        made = replace(made, max_steps=2 * made.max_steps) if call.arrangement.stream else made
        return made.reporting(gradients=instance.gradient_paths()[1] if backward else {})

    def expected(self, call: Call, instance: Instance, inputs: Inputs) -> tuple[Call, CallResult]:
        """Make the reference's counterpart of the solution's call."""
        own = call.for_reference()
        own = own.reporting(gradients=instance.gradient_paths()[0] if call.backward else {})
        result = self._pair.reference.run(own, inputs)
        if any(path in result.outputs and path not in result.tensors for path in self.main.scales):
            raise SkippedError("The reference returns no tensor where it usually does.")
        if not (self.main.nonfinite_share or all(map(is_all_finite, result.tensors.values()))):
            raise SkippedError("The reference's answer isn't finite.")
        return own, result

    def require(self, call: ProbeCall, instance: Instance) -> None:
        """Raise unless the solution is right in each pass."""
        for backward in self.phases[bool(call.arrangement.gradient_layout) :]:
            if backward and not call.arrangement.is_ordinary:
                return
            with _optional(backward and not call.arrangement.gradient_layout):
                failure = self._failure(call, instance, backward)
                # A few tiny values can be unlucky, so wrong ones must come up in two draws of three.
                if failure and any(self._failure(call, instance, backward) for _ in range(2)):
                    raise failure

    def _failure(self, call: ProbeCall, instance: Instance, backward: bool) -> MismatchError | None:
        pair, inputs, given = self._pair, self.draw(call, instance), self.new_call(call, instance, backward)
        own, expected = self.expected(given, instance, inputs)
        actual = pair.run_solution(instance, given, inputs, expected)
        trial = Trial(instance, inputs, own, expected, actual, lambda: self.draw(call, instance), "probe")
        mismatch = compare(pair, self.main, trial)
        if mismatch and "masked" in call.changes.values():
            require_mask(pair, trial)
        return rejection(mismatch, context="With gradients:" * backward) if mismatch else None


def _is_large(instance: Instance) -> bool:
    return sum(math.prod(each.shape) for each in instance.matching.reference) > LARGE_WEIGHT_ELEMENTS


@contextlib.contextmanager
def _optional(is_optional: bool) -> Iterator[None]:
    """A call whose forward pass was right stays so, if the reference has no gradient for it."""
    try:
        yield
    except (SkippedError, WorkerError) as error:
        is_references = isinstance(error, SkippedError) or (
            error.status == "problem_error" and not error.is_fatal
        )
        if not (is_optional and is_references):
            raise
