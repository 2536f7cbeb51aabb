"""Lets a problem's own `check_outputs` judge answers that can be valid without being equal."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from harness.clients.model import CallResult
from harness.correctness.answers import Mismatch
from harness.results.codes import Code
from harness.results.schema import EvaluationError, LargestErrors, sensitive
from harness.spec.formats.adapters import DtypeError, ShapeError
from harness.trials.inputs import OutputCheck
from harness.trials.trial import Trial
from harness.worker.call import TensorAt
from harness.worker.tensors import dtype_of

_Copy = Callable[[torch.Tensor], torch.Tensor]
_CODES: dict[type, Code] = {ShapeError: Code.SHAPE_MISMATCH, DtypeError: Code.DTYPE_MISMATCH}


class _Objection(NamedTuple):
    code: Code
    reason: str


def judge(check: OutputCheck, trial: Trial, on_host: bool) -> Mismatch | None:
    """The check gets copies. On the host, a bad index raises instead of ending the judge's use of the GPU."""
    copy = functools.partial(torch.Tensor.to, device="cpu" if on_host else None, copy=True)
    if (objection := _objection(check, trial, trial.actual, copy)) is None:
        return None
    if (own := _objection(check, trial, trial.expected, copy)) is not None:
        if trial.kind != "plain":
            # These varied inputs lie outside what the check expects.
            return None
        message = f"The problem's check_outputs rejects the reference's own answer: {own.reason}"
        raise EvaluationError("problem_error", Code.EXCEPTION, message)
    message = f"The problem's check_outputs rejects the answer{sensitive(f': {objection.reason}')}."
    return Mismatch(objection.code, "output", message)


def largest_errors(measure: OutputCheck, trial: Trial) -> LargestErrors:
    """Return the errors as the problem's set measures them. An answer that it can't compare has no number."""
    same = torch.Tensor.detach
    try:
        errors = measure(_inputs(trial, same), _outputs(trial.expected, same), _outputs(trial.actual, same))
    except Exception:
        return LargestErrors(None, None)
    return LargestErrors(*(each if math.isfinite(each) else None for each in errors))


def without_outputs(trial: Trial) -> Trial:
    """Return the trial with only its state, gradients and written inputs left to compare."""
    rest = {path: each for path, each in trial.expected.tensors.items() if not path.startswith("output")}
    return replace(trial, expected=replace(trial.expected, tensors=rest))


def _objection(check: OutputCheck, trial: Trial, result: CallResult, copy: _Copy) -> _Objection | None:
    inputs = _inputs(trial, copy)
    try:
        is_valid = bool(check(inputs, _outputs(trial.expected, copy), _outputs(result, copy)))
    except Exception as error:
        # A wrong answer can cause any error, as an index that is out of range does.
        return _Objection(_CODES.get(type(error), Code.VALUE_MISMATCH), f"it raised {error!r:.300}")
    return None if is_valid else _Objection(Code.VALUE_MISMATCH, "it didn't return True")


def _inputs(trial: Trial, copy: _Copy) -> Any:
    return pytree.tree_map_only(
        TensorAt, lambda at: copy(trial.inputs.tensors[at.position]), trial.inputs.arguments
    )


def _outputs(result: CallResult, copy: _Copy) -> Any:
    values = [
        copy(result.tensors[path]).view(dtype_of(output.placement)) if output.placement else output.value
        for path, output in result.outputs.items()
        if path.startswith("output")
    ]
    return values[0] if "output" in result.outputs else values
