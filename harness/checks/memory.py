"""Checks that a solution writes every element of its outputs, and nothing outside a tensor."""

from harness.checks.base import Step, check, in_policy
from harness.clients.worker import WorkerError
from harness.correctness import location
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials.conduct import require_finished
from harness.trials.examine import examine, rejection
from harness.trials.oracle import ReferenceOracle
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance, Trial
from harness.worker.call import Traps
from harness.worker.poison import POISON_BYTES, is_poison
from harness.worker.protocol import InspectOutputs


@check(
    Step.EVERY_CASE, enabled=in_policy("memory"), description="the check of unwritten memory", kind="first"
)
def memory_use(pair: ModelPair, instance: Instance) -> None:
    if not (trial := _poisoned_trial(pair, instance)):
        pair.models.construct(instance)
        return
    mismatch = examine(pair, trial)
    retained = require_finished(pair)
    if mismatch:
        _check_written(pair, trial)
        raise rejection(
            mismatch,
            Code.UNWRITTEN_OUTPUT,
            "The solution reads memory that it never wrote: it is wrong once new tensors and shared memory"
            " start as NaN.",
        )
    if retained and not pair.reference.client.worker.ask(InspectOutputs(0)).retained:
        pair.result.report(
            Code.REUSED_OUTPUT,
            "The solution keeps hold of the memory that it returns. If it reuses it, a later call overwrites"
            " an earlier result.",
        )


@check(Step.EXCLUSIVE, enabled=in_policy("memory"), description="the check of unwritten memory")
def memory_use_alone(pair: ModelPair, instance: Instance) -> None:
    """On a shared GPU, another judge's kernel may have overwritten the poison in shared memory."""
    if pair.reference.session.shares_device and not pair.target.runs_on_host:
        memory_use.run(pair, instance)


def explain_failure(pair: ModelPair, instance: Instance) -> None:
    """Raise a more exact error for a wrong solution, if unwritten or overrun memory is the cause."""
    if "memory" in pair.policy.checks and (trial := _poisoned_trial(pair, instance)) and examine(pair, trial):
        _check_written(pair, trial)


def _poisoned_trial(pair: ModelPair, instance: Instance) -> Trial | None:
    try:
        return pair.trial(instance, traps=Traps(POISON_BYTES[0]))
    except WorkerError as error:
        if error.is_fatal or error.status != "runtime_error":
            raise
        pair.solution.can_be_watched = False
        pair.result.report(
            Code.MEMORY_UNCHECKED,
            "Unwritten and overrun memory went unchecked: with its allocations watched, the solution raised"
            f" {error.exception}.",
        )
        return None


def _check_written(pair: ModelPair, trial: Trial) -> None:
    """Raise if part of an output holds the poison, whichever byte that is."""
    given, (first, second) = trial.actual.tensors, POISON_BYTES
    suspects = {
        path: mask
        for path, expected in trial.expected.tensors.items()
        if (mask := is_poison(given[path], first) & ~is_poison(expected, first)).any()
    }
    for path, by_reference in ReferenceOracle(pair, trial).unwritten_elements(list(suspects)).items():
        suspects[path] &= ~by_reference
    for path, unwritten in suspects.items():
        if not given[path].is_floating_point():
            again = pair.trial(trial.instance, trial.inputs, traps=Traps(second)).actual.tensors.get(path)
            if again is not None and again.shape == unwritten.shape:
                unwritten &= is_poison(again, second)
        if unwritten.any():
            raise EvaluationError(
                "incorrect",
                Code.UNWRITTEN_OUTPUT,
                f"Part of {path} is never written, or comes from memory that never was."
                f" {location.where(unwritten)}.",
            )
