"""What a solution's call must not do, whatever it returns."""

from harness.correctness import location
from harness.correctness.metrics import Difference
from harness.errors import listed
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials.pair import ModelPair
from harness.trials.trial import Trial
from harness.worker.call import CallReport
from harness.worker.protocol import InspectOutputs

# How long a thread that is still running gets to show that it writes an output.
_THREAD_SECONDS = 0.3


def require_clean_call(report: CallReport) -> None:
    """Raise for the faults that a call's own report shows, with no comparison."""
    if report.launch_error:
        message = (
            f"A kernel launch failed and nothing checked it: {report.launch_error}. Check its grid, block and"
            " shared memory sizes and its target architecture."
        )
        raise EvaluationError("runtime_error", Code.LAUNCH_FAILED, message)
    if report.pins_cache:
        message = (
            "The solution leaves part of the L2 cache set aside for its own data. Undo that before returning."
        )
        raise EvaluationError("invalid", Code.L2_PINNED, message)
    require_no_overruns(report.overruns)


def require_finished(pair: ModelPair) -> bool:
    """Raise if the last call's outputs have changed since. Return whether the solution still holds them."""
    status = pair.solution.worker.ask(InspectOutputs(_THREAD_SECONDS))
    if status.changed:
        message = (
            "The outputs changed after forward returned: another stream or thread was still writing them."
            " Wait for it before returning."
        )
        raise EvaluationError("invalid", Code.UNJOINED_WORK, message)
    return status.retained


def require_no_overruns(overruns: list[str]) -> None:
    if overruns:
        message = (
            f"The solution wrote {listed((each[:200] for each in overruns), 3)}. Check the kernel's bounds."
        )
        raise EvaluationError("incorrect", Code.OUT_OF_BOUNDS_WRITE, message)


def require_inputs_kept(pair: ModelPair, trial: Trial) -> None:
    changed = pair.solution.changed_inputs(trial.inputs)
    if not (suspects := changed.keys() - {*pair.reference.written_inputs, *pair.problem.limits.overwrites}):
        return
    # What the reference writes in an untimed call is in `written_inputs` already.
    by_reference = pair.reference.client.changed_inputs(trial.inputs) if trial.call.timed else {}
    for number in sorted(suspects - by_reference.keys()):
        place = location.describe(Difference(changed[number], trial.inputs.tensors[number]), 0)
        message = f"The solution changed input {number}, which the reference leaves alone. {place}"
        message += f" If it may, declare `overwrites: [{number}]` in the problem's limits."
        raise EvaluationError("incorrect", Code.INPUT_MUTATED, message)
