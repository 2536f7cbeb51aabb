"""The rules that every trial must meet, whichever check asked for it."""

import dataclasses
import math

from harness.clients.model import CallResult
from harness.correctness import allclose, location, updates
from harness.correctness.answers import GRADIENT, STATE, Mismatch
from harness.correctness.metrics import Difference
from harness.correctness.tolerance import FLOORS, Tolerance
from harness.errors import listed
from harness.results.codes import Code
from harness.results.schema import EvaluationError, sensitive
from harness.trials import agreement, validity
from harness.trials.pair import ModelPair, Trial
from harness.worker.protocol import CallReport, InspectOutputs, Output

# How long a thread that is still running gets to show that it writes an output.
_THREAD_SECONDS = 0.3


class MismatchError(EvaluationError):
    """The solution's values are wrong, by `relative` of their size."""

    def __init__(self, code: Code, message: str, mismatch: Mismatch) -> None:
        super().__init__("incorrect", code, message)
        self.relative = mismatch.relative
        # Whether a coarser precision would admit them.
        self.is_slight = mismatch.code == Code.IMPRECISE


def require(pair: ModelPair, trial: Trial, code: Code | None = None, context: str = "") -> None:
    """Raise EvaluationError unless the trial passes. `code` and `context` are as for `rejection`."""
    if mismatch := examine(pair, trial):
        require_finished(pair)
        raise rejection(mismatch, code, context)


def rejection(mismatch: Mismatch, code: Code | None = None, context: str = "") -> MismatchError:
    """Make the error for a mismatch.

    A check passes its own `code`, and some words of `context`, for a solution that was right until then.
    """
    if mismatch.path.startswith(STATE):
        code = Code.STATE_MISMATCH
        context += " The module's state differs from the reference's after the call."
    elif mismatch.path.startswith(GRADIENT):
        code = Code.GRADIENT_MISMATCH
    elif mismatch.path.startswith("input"):
        context += " The reference writes into this input, and the solution must leave the same values there."
    return MismatchError(code or mismatch.code, f"{context} {mismatch.message}".strip(), mismatch)


def examine(pair: ModelPair, trial: Trial) -> Mismatch | None:
    """Return how the values disagree, if they do. Raise EvaluationError for any other kind of fault."""
    require_clean_call(trial.actual.report)
    check_outputs, rules = trial.instance.inputs.check_outputs, pair.problem.rules
    # A set's tolerance is meant for its own inputs. On varied ones, the harness's comparison decides alone.
    compares_too = bool(rules and rules.tolerance is not None and not pair.uses_allclose)
    _require_plain_tensors(trial.actual)
    # A set's check also says whether the dtypes must be the same.
    if not (rules and pair.uses_allclose):
        is_cuda_on_host = pair.target.runs_cuda and pair.target.runs_on_host
        expected = _as_if_on_gpu(pair, trial) if is_cuda_on_host else trial.expected
        _require_same_structure(expected, trial.actual, same_values=not check_outputs, same_dtypes=not rules)
    if check_outputs and (trial.kind == "plain" or not compares_too):
        if objection := validity.judge(check_outputs, trial, on_host=not rules):
            # The harness's own words say where the values are wrong.
            return (agreement.compare(pair, trial) if compares_too else None) or objection
        trial = trial if compares_too else validity.without_outputs(trial)
    if pair.uses_allclose:
        return allclose.compare(
            trial.expected.tensors, trial.actual.tensors, agreement.standard_of(pair, trial)
        )
    _require_no_overruns(pair.solution.input_overruns())
    if not (rules and rules.inputs_are_scratch):
        _require_inputs_kept(pair, trial)
    inputs, wanted, given = trial.inputs.tensors, trial.expected.tensors, trial.actual.tensors
    if not pair.problem.inputs_with_role("written"):
        wanted = updates.without_returned_input(inputs, wanted, given)
        trial = dataclasses.replace(trial, expected=dataclasses.replace(trial.expected, tensors=wanted))
    mismatch = agreement.compare(pair, trial)
    if mismatch or trial.instance.is_random.get(trial.call.training):
        return mismatch
    return updates.compare(inputs, wanted, given)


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
    _require_no_overruns(report.overruns)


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


def _require_no_overruns(overruns: list[str]) -> None:
    if overruns:
        message = (
            f"The solution wrote {listed((each[:200] for each in overruns), 3)}. Check the kernel's bounds."
        )
        raise EvaluationError("incorrect", Code.OUT_OF_BOUNDS_WRITE, message)


def _require_inputs_kept(pair: ModelPair, trial: Trial) -> None:
    changed = pair.solution.changed_inputs(trial.inputs)
    if not (suspects := changed.keys() - set(pair.reference.written_inputs)):
        return
    # What the reference writes in an untimed call is in `written_inputs` already.
    by_reference = pair.reference.client.changed_inputs(trial.inputs) if trial.call.timed else {}
    for number in sorted(suspects - by_reference.keys()):
        place = location.describe(Difference(changed[number], trial.inputs.tensors[number]), 0)
        message = f"The solution changed input {number}, which the reference leaves alone. {place}"
        raise EvaluationError("incorrect", Code.INPUT_MUTATED, message)


def _as_if_on_gpu(pair: ModelPair, trial: Trial) -> CallResult:
    """The reference ran on the CPU, so only its source can show that it returns a tensor from there."""
    given = trial.actual.outputs if "cpu" in pair.problem.source else {}
    outputs = {
        path: dataclasses.replace(each, device=given[path].device if path in given else "cuda")
        for path, each in trial.expected.outputs.items()
    }
    return dataclasses.replace(trial.expected, outputs=outputs)


def _require_plain_tensors(actual: CallResult) -> None:
    for path, output in actual.outputs.items():
        if output.tensor_subclass and path.startswith("output"):
            message = (
                f"{path} is a {output.tensor_subclass}, a subclass of Tensor, which could put off its work"
                " until after the clock stops. Return a plain tensor."
            )
            raise EvaluationError("invalid", Code.LAZY_OUTPUT, message)


def _require_same_structure(
    expected: CallResult, actual: CallResult, same_values: bool, same_dtypes: bool
) -> None:
    wanted, given = (
        {path: output for path, output in result.outputs.items() if path.startswith("output")}
        for result in (expected, actual)
    )
    if wanted.keys() != given.keys():
        message = f"The solution returns {listed(given)} where the reference returns {listed(wanted)}."
        raise EvaluationError("incorrect", Code.STRUCTURE_MISMATCH, message)
    for path, output in wanted.items():
        _require_same_kind(output, given[path], same_values, same_dtypes)
    if expected.tensors.keys() & wanted.keys() - actual.tensors.keys():
        message = "The solution's outputs and state take more memory than the reference's."
        raise EvaluationError("incorrect", Code.STRUCTURE_MISMATCH, message)


def _require_same_kind(wanted: Output, given: Output, same_values: bool, same_dtypes: bool) -> None:
    if wanted.placement and given.placement:
        for code, aspect, actual, expected in (
            (Code.SHAPE_MISMATCH, "shape", list(given.placement.shape), list(wanted.placement.shape)),
            (Code.DTYPE_MISMATCH, "dtype", given.placement.dtype, wanted.placement.dtype),
            (Code.DEVICE_MISMATCH, "device", given.device, wanted.device),
        ):
            if actual != expected and (same_dtypes or aspect != "dtype"):
                message = f"{wanted.path} has {aspect} {actual} where the reference's has {expected}."
                raise EvaluationError("incorrect", code, message)
    elif _kind(wanted) != _kind(given):
        message = f"{wanted.path} is {_kind(given)} where the reference's is {_kind(wanted)}."
        raise EvaluationError("incorrect", Code.STRUCTURE_MISMATCH, message)
    elif same_values and not _same_value(wanted.value, given.value):
        expected_value = sensitive(f" where the reference's is {wanted.value!r:.100}")
        message = f"{wanted.path} is wrong: it is {given.value!r:.100}{expected_value}."
        raise EvaluationError("incorrect", Code.VALUE_MISMATCH, message)


def _kind(output: Output) -> str:
    # A tuple counts as a list, because a C++ vector can only become a list.
    name = "Tensor" if output.placement else output.other_type or type(output.value).__name__
    return "None" if name == "NoneType" else f"a {'list' if name == 'tuple' else name}"


def _same_value(wanted: object, given: object) -> bool:
    if isinstance(wanted, float) and isinstance(given, float):
        is_close = math.isclose(wanted, given, rel_tol=Tolerance.of(FLOORS["fp32"]).worst)
        return is_close or (math.isnan(wanted) and math.isnan(given))
    return wanted == given
