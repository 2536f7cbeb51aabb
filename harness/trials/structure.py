"""Requires a solution's outputs to be of the same kinds as the reference's, before any tensor is compared."""

import math

from harness.clients.model import CallResult
from harness.correctness.tolerance import FLOORS, Tolerance
from harness.errors import listed
from harness.results.codes import Code
from harness.results.schema import EvaluationError, sensitive
from harness.worker.call import Output


def require_plain_tensors(actual: CallResult) -> None:
    for path, output in actual.outputs.items():
        if output.tensor_subclass and path.startswith("output"):
            message = (
                f"{path} is a {output.tensor_subclass}, a subclass of Tensor, which could put off its work"
                " until after the clock stops. Return a plain tensor."
            )
            raise EvaluationError("invalid", Code.LAZY_OUTPUT, message)


def require_same_structure(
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
