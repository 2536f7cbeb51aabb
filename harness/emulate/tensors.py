"""torch's operators as a program gets them: counted against its budget, and with CUDA's own generator."""

import contextlib
import math
import re
from typing import Any

import psutil
import torch
from torch.utils import _pytree as pytree

from harness.emulate.draws import draw_as_gpu, seeded_from_cuda
from harness.emulate.monitor import OverBudgetError, monitor
from harness.emulator.memory import with_memory
from harness.emulator.tensors import EmulatedTensors, is_lacked_on_cpu

_HALVES = {torch.float16, torch.bfloat16}
# A GPU computes these as floats. In half precision, a CPU is far slower at them or less exact.
_AS_FLOATS = re.compile(
    r"((add|badd)?b?mm|(add)?mv|convolution|native_(layer|group)_norm|\w+_loss(2d)?(_forward)?|embedding_dense)"
    r"(_backward)?\.default"
)
# A CPU adds a row of these up term by term, which loses digits that a GPU keeps.
_AS_DOUBLES = re.compile(r"_(log_)?softmax_backward_data\.default")
# These allocate a tensor, and then call an operator that fills it.
_RANDOM_FACTORY = re.compile(r"aten::rand(n|int)?(_like)?\b")
# What takes about as long as one of a kernel's steps.
_MULTIPLICATIONS_PER_STEP, _STEPS_PER_RANDOM_NUMBER = 32, 8
# What a kernel, a reference and a comparison spend together on each element of a test's input.
_LEAST_STEPS_PER_INPUT = 100
# A smaller tensor is made without a look at the free memory.
_LARGE_BYTES = 64 << 20


class ProgramTensors(EmulatedTensors):
    def _replaces(self, name: str) -> bool:
        return super()._replaces(name) and not _RANDOM_FACTORY.match(name)

    def _call_on_cpu(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        monitor.raise_pending()
        monitor.count_operator()
        if torch.Tag.inplace_view not in function.tags:
            _pay_for(function, args, kwargs)
        if torch.Tag.nondeterministic_seeded not in function.tags:
            return super()._call_on_cpu(function, args, kwargs)
        if draw_as_gpu(self._device.library, function.name(), args, generator := kwargs.get("generator")):
            return args[0]
        with contextlib.nullcontext() if generator else seeded_from_cuda():
            return super()._call_on_cpu(function, args, kwargs)

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        dtypes = {each.dtype for each in with_memory(args) if isinstance(each, torch.Tensor)}
        if _AS_DOUBLES.fullmatch(function.__name__) and dtypes == {torch.float32} == {args[-1]}:
            return function(*_converted(args[:-1], torch.float32, torch.float64), torch.float64).float()
        if not (halves := dtypes & _HALVES) or function._schema.is_mutable or "dtype" in kwargs:
            return super()._run(function, args, kwargs)
        # A product of mixed types must be refused.
        is_mixed = len(dtypes) > 1 and not re.search("norm|loss|embedding", function.__name__)
        if is_mixed or not _AS_FLOATS.fullmatch(function.__name__):
            try:
                return super()._run(function, args, kwargs)
            except RuntimeError as error:
                if not is_lacked_on_cpu(error):
                    raise
        half = halves.pop()
        result = function(*_converted(args, half, torch.float32), **kwargs)
        if function is torch.ops.aten.native_layer_norm.default:
            # Its statistics stay floats.
            return result[0].to(half), *result[1:]
        return _converted(result, torch.float32, half)


def _converted(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return pytree.tree_map_only(
        torch.Tensor, lambda each: each.to(new) if each.dtype == old else each, values
    )


def _pay_for(function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Estimate an operator's work and its output's size, and raise OverBudgetError if either is too much."""
    tensors = [each for each in with_memory(args) if isinstance(each, torch.Tensor)]
    given = dict(zip((each.name for each in function._schema.arguments), args, strict=False))
    name, size = function.overloadpacket.__name__, given.get("size")
    elements = max([math.prod(size) if isinstance(size, list) else 0, *(each.numel() for each in tensors)])
    steps: float = elements * (
        _STEPS_PER_RANDOM_NUMBER if torch.Tag.nondeterministic_seeded in function.tags else 1
    )
    if name.rstrip("_").endswith("mm") and len(tensors) > 1 and tensors[-1].dim() > 1:
        left, right = tensors[:2] if name.startswith("_") else tensors[-2:]
        steps += left.numel() * right.shape[-1] / _MULTIPLICATIONS_PER_STEP
        elements = math.prod(left.shape[:-1]) * right.shape[-1]
    elif name.startswith("convolution"):
        steps += (
            given["input"].numel()
            * given["weight"].numel()
            / max(1, given["input"].shape[1])
            / _MULTIPLICATIONS_PER_STEP
        )
    if torch.Tag.nondeterministic_seeded in function.tags:
        # Such an input would use the budget up anyway, only later.
        monitor.require(elements * _LEAST_STEPS_PER_INPUT)
    monitor.charge(0 if "empty" in name else steps)
    # Beside the output, there may be a copy as floats.
    if (needed := 8 * elements) > _LARGE_BYTES and needed > psutil.virtual_memory().available:
        monitor.stop(OverBudgetError("It takes more memory than this machine has free."))
        monitor.raise_pending()
