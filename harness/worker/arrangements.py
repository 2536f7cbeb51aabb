"""Other ways to lay out, fill and make a call. --repro pastes it into a script, with what it imports."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.targets.operators import OperatorMode

# The square of this overflows fp16, and the sum of a hundred doesn't.
_LARGE_RMS = 512
# This is longer than the host takes to launch a small call.
_STALL_MS = 20
# CUDA's own words for a fault or a refused launch, and Triton's for a kernel that doesn't fit.
_NO_REFUSAL = re.compile(
    r"(?i)CUDA error|AcceleratorError|Error \[CUDA\]|OutOfResources|invalid configuration argument"
    r"|illegal (memory access|instruction)|misaligned address|too many resources|launch failure"
)
_TORCHS_OWN = ("aten", "prim", "prims", "profiler", "quantized", "mkldnn")


def is_refusal(message: str) -> bool:
    """Return whether an exception with this text declines a call, rather than reports a fault in it."""
    return not _NO_REFUSAL.search(message)


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.mT.contiguous().mT if tensor.dim() > 1 else tensor


def _sliced(tensor: torch.Tensor) -> torch.Tensor:
    """Return the left halves of rows that are twice as long, or every other element of a vector."""
    if tensor.dim() < 2:
        return torch.stack((tensor, torch.zeros_like(tensor)), -1)[..., 0]
    return torch.cat((tensor, torch.zeros_like(tensor)), -1)[..., : tensor.shape[-1]]


def _expanded(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[:1].clone().expand_as(tensor) if tensor.dim() else tensor


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 3 else tensor


def _misaligned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_zeros(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor)


def _large(tensor: torch.Tensor) -> torch.Tensor:
    values = tensor.float()
    return (values * (_LARGE_RMS / values.square().mean().sqrt())).to(tensor.dtype)


def _masked(tensor: torch.Tensor) -> torch.Tensor:
    """Put -inf in three quarters of each row, by turns at its start and at its end."""
    rows = tensor.clone(memory_format=torch.contiguous_format).view(-1, tensor.shape[-1])
    length = tensor.shape[-1] * 3 // 4
    rows[::2, :length] = rows[1::2, tensor.shape[-1] - length :] = -torch.inf
    return rows.view_as(tensor)


CHANGES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "transposed": _transposed,
    "sliced": _sliced,
    "expanded": _expanded,
    "channels-last": _channels_last,
    "misaligned": _misaligned,
    "repeated": lambda tensor: _expanded(tensor).contiguous(),
    "large": _large,
    "masked": _masked,
}


def changed(tensors: Sequence[torch.Tensor], number: int, change: str) -> torch.Tensor:
    original = tensors[number]
    result = CHANGES[change](original)
    if change == "masked":
        # A label must name an element that is left, or the loss is infinite.
        for labels in (each for each in tensors if each.dtype in (torch.int32, torch.int64)):
            if labels.shape == original.shape[:-1]:
                index = labels.long().clamp(0, original.shape[-1] - 1).unsqueeze(-1)
                result.scatter_(-1, index, original.gather(-1, index))
    return result


def resized(tensors: Sequence[torch.Tensor], sizes: dict[int, int]) -> list[torch.Tensor]:
    """Cut or continue each dimension whose length is among `sizes`, and keep labels within their range."""
    results = []
    for tensor in tensors:
        result = tensor
        # Cutting comes first, so that nothing large is made on the way.
        for dim, length in sorted(enumerate(tensor.shape), key=lambda each: sizes.get(each[1], 0) - each[1]):
            if sizes.get(length, length) != length:
                result = result.index_select(dim, torch.arange(sizes[length], device=tensor.device) % length)
        if sizes and tensor.dtype in (torch.int32, torch.int64) and tensor.numel():
            top = int(tensor.max())
            bound = min((length for length in sizes if top < length <= 4 * (top + 1)), default=None)
            if bound and sizes[bound]:
                result = torch.where(result < 0, result, result % sizes[bound])
        results.append(result)
    return results


def tiled_shape(tensor: torch.Tensor, dim: int, repeats: int) -> list[int]:
    return [length * (repeats if position == dim else 1) for position, length in enumerate(tensor.shape)]


def tiled(tensor: torch.Tensor, dim: int, repeats: int) -> torch.Tensor:
    result = tensor.new_empty(tiled_shape(tensor, dim, repeats))
    result.unflatten(dim, (repeats, -1)).copy_(tensor.unsqueeze(dim))
    return result


def last_tile(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    is_larger = tensor.dim() == len(shape) and tensor.dim() > 0 and 0 not in shape
    return tensor[tuple(slice(-length, None) for length in shape)] if is_larger else tensor


def _copied(output: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.clone, output)


@contextlib.contextmanager
def _on_new_stream(call: Callable[[], Any], inputs: Sequence[torch.Tensor]) -> Iterator[Callable[[], None]]:
    """Give the inputs other values, and yield a function that queues the return of their own."""
    inputs = [each for each in inputs if 0 not in each.stride()]
    values = _copied(inputs)

    def restore() -> None:
        for tensor, value in zip(inputs, values, strict=True):
            tensor.copy_(value)

    # A sum ignores the order, and a norm the scale. Indices and lengths must stay valid.
    for tensor in (each for each in inputs if each.is_floating_point() and each.itemsize > 1):
        tensor.copy_(tensor.flatten().roll(1).view(tensor.shape) / 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A first call may compile or allocate, and so wait by chance. It leaves wrong values in freed memory.
        call()
        torch.cuda.synchronize()
        yield restore
        torch.cuda.synchronize()


def on_side_stream(
    call: Callable[[], Any], inputs: Sequence[torch.Tensor], keep_busy: Callable[[float], None]
) -> Any:
    """Call on a stream that is still making the inputs. `keep_busy` queues so many milliseconds of idling."""
    with _on_new_stream(call, inputs) as restore:
        keep_busy(_STALL_MS)
        restore()
        return _copied(call())


def replayed(call: Callable[[], Any], inputs: Sequence[torch.Tensor]) -> Any:
    """Capture the call in a CUDA graph, and replay that on other values."""
    graph = torch.cuda.CUDAGraph()
    with _on_new_stream(call, inputs) as restore:
        # torch.cuda.graph would first collect all garbage, which is slow.
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            output = call()
        finally:
            graph.capture_end()
        torch.cuda.synchronize()
        restore()
        graph.replay()
        return _copied(output)


class _OperatorCalls(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.first: dict[Any, Any] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.namespace not in _TORCHS_OWN and function not in self.first:
            self.first[function] = _copied((args, kwargs or {}))
        return function(*args, **(kwargs or {}))


def operator_faults(call: Callable[[], Any]) -> dict[str, str | None]:
    """Run opcheck on each registered operator that the call uses. Return what is wrong with each, by name."""
    with _OperatorCalls() as calls:
        call()
    faults: dict[str, str | None] = {}
    for operator, arguments in calls.first.items():
        tests = ["test_schema"]
        # An operator that has no fake declines torch.compile with an error.
        if _has_fake(operator):
            tests.append("test_faketensor")
        outcomes = torch.library.opcheck(operator, *arguments, test_utils=tests, raise_exception=False)
        faults[operator.name()] = next(
            (f"{test} fails: {error}" for test, error in outcomes.items() if error != "SUCCESS"), None
        )
    return faults


def _has_fake(operator: Any) -> bool:
    if defined := torch._library.custom_ops.OPDEFS.get(operator.name()):
        return defined._abstract_fn is not None
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "Meta"))
