"""What the sources that the readers write call when they run. This imports torch, and the readers don't."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from harness.errors import HarnessError


class MissingNameError(HarnessError):
    """A file doesn't define a name that it must."""


class CompileError(HarnessError):
    """A build that a solution's worker ran by itself has failed."""


class MissingToolError(HarnessError):
    """Such a build needs something that this machine lacks."""


class ShapeError(AssertionError):
    """A set's check found an output of the wrong shape."""


class DtypeError(AssertionError):
    """A set's check found an output of the wrong type."""


def defined(names: Mapping[str, Any], name: str) -> Any:
    if not callable(names.get(name)):
        raise MissingNameError(name)
    return names[name]


def model_of(function: Callable[..., Any]) -> type[torch.nn.Module]:
    class Model(torch.nn.Module):
        def forward(self, *arguments: Any) -> Any:
            return function(*arguments)

    return Model


def require_accepted(answer: Any) -> bool:
    """Read a check's answer, which is a flag and a message, or a message that is empty if all is well."""
    is_good, message = answer if isinstance(answer, tuple) else (not answer, answer)
    if not is_good:
        raise AssertionError(message)
    return True


def scaled(inputs: Any, factors: Mapping[int, float]) -> list[Any]:
    return [
        (each.float() * factors[number]).to(each.dtype) if number in factors else each
        for number, each in enumerate(inputs)
    ]


def paired(expected: Any, actual: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    pairs = zip(*(each if isinstance(each, list) else [each] for each in (expected, actual)), strict=True)
    return [
        (torch.as_tensor(wanted), torch.as_tensor(given)) for wanted, given in pairs if wanted is not None
    ]


def all_close(
    expected: Any, actual: Any, tolerances: Mapping[str, Mapping[str, float]], inputs: Sequence[Any] = ()
) -> bool:
    """Compare each output within the `atol` and `rtol` of its dtype's name, or else those under `other`.

    Indices that pick another output from one of `inputs` may order ties in any way.
    """
    pairs = paired(expected, actual)
    for wanted, given in pairs:
        if (source := _picked_from(inputs, wanted, [each for each, _ in pairs])) is not None:
            if not _can_gather(source, given):
                raise AssertionError("an index is out of range, or the indices have the wrong shape")
            wanted, given = (
                source.gather(-1, each.to(source.device, torch.long)) for each in (wanted, given)
            )
        tolerance = tolerances.get(str(wanted.dtype).removeprefix("torch."), tolerances["other"])
        is_float = wanted.is_floating_point()
        require_close(wanted, given, tolerance["atol"] * is_float, tolerance["rtol"] * is_float)
    return True


def _picked_from(
    inputs: Sequence[Any], indices: torch.Tensor, outputs: Sequence[torch.Tensor]
) -> torch.Tensor | None:
    """Return the input whose rows give one of the outputs at these indices, as in a top-k."""
    for source in inputs if indices.dtype in (torch.int32, torch.int64) else ():
        if isinstance(source, torch.Tensor) and source.is_floating_point() and _can_gather(source, indices):
            picked = source.gather(-1, indices.to(source.device, torch.long))
            if any(each.dtype == picked.dtype and picked.equal(each.to(picked.device)) for each in outputs):
                return source
    return None


def _can_gather(source: torch.Tensor, indices: torch.Tensor) -> bool:
    """On a GPU, a bad index would end the judge's use of it."""
    has_rows = source.dim() == indices.dim() > 0 and source.shape[:-1] == indices.shape[:-1]
    return has_rows and bool(((indices >= 0) & (indices < source.shape[-1])).all())


def differences(wanted: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
    """The same NaN or infinity on both sides is no difference."""
    return (given - wanted).abs().masked_fill_((given == wanted) | (given.isnan() & wanted.isnan()), 0)


def require_close(
    expected: torch.Tensor,
    actual: torch.Tensor,
    atol: float,
    rtol: float,
    share: float = 1,
    cap: float | None = None,
    adds: bool = True,
) -> None:
    """`share` of the elements must be close, and all within `cap`. Without `adds`, either bound will do."""
    if expected.shape != actual.shape:
        raise ShapeError(f"the shape is {list(actual.shape)}, not {list(expected.shape)}")
    wide = torch.float32 if expected.is_floating_point() and expected.itemsize < 8 else torch.float64
    wanted, given = expected.to(wide), actual.to(expected.device, wide)
    error = differences(wanted, given)
    if not error.isfinite().all():
        raise AssertionError("NaN or infinity stands where the reference has none")
    if wanted.any() and not given.any():
        raise AssertionError("every element is zero")
    relative = rtol * wanted.abs().nan_to_num_(0, 0, 0)
    wrong = int((error > (relative + atol if adds else relative.clamp_(min=atol))).sum())
    if wrong > (1 - share) * error.numel() or (cap is not None and error.numel() and error.max() > cap):
        raise AssertionError(
            f"{wrong} of {error.numel()} elements are beyond atol={atol:g} and rtol={rtol:g}"
        )
