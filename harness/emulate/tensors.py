"""torch's operators as a program gets them: counted against its budget, and with CUDA's own generator."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import psutil
import torch
from torch.utils import _pytree as pytree

from harness.emulate.monitor import OverBudgetError, monitor
from harness.emulator.tensors import EmulatedTensors, is_lacked_on_cpu, next_seed, with_memory

_HALVES = (torch.float16, torch.bfloat16)
# Most CPUs compute these far more slowly in half precision, which a GPU adds up as floats anyway.
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "convolution", "convolution_backward"}
# What takes about as long as one of a kernel's steps.
_MULTIPLICATIONS_PER_STEP, _STEPS_PER_RANDOM_NUMBER = 32, 8
# A smaller tensor is made without a look at the free memory.
_LARGE_BYTES = 64 << 20


class ProgramTensors(EmulatedTensors):
    def _call_on_cpu(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        monitor.raise_pending()
        monitor.count_operator()
        if torch.Tag.inplace_view not in function.tags:
            _pay_for(function, args, kwargs)
        draws = torch.Tag.nondeterministic_seeded in function.tags and not kwargs.get("generator")
        with _drawing_from_cuda() if draws else contextlib.nullcontext():
            return super()._call_on_cpu(function, args, kwargs)

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        dtypes = (each.dtype for each in with_memory(args) if isinstance(each, torch.Tensor))
        half = next((each for each in dtypes if each in _HALVES), None)
        if not half or function._schema.is_mutable:
            return super()._run(function, args, kwargs)
        if not (function.__name__.endswith(".default") and function.overloadpacket.__name__ in _PRODUCTS):
            try:
                return super()._run(function, args, kwargs)
            except RuntimeError as error:
                if not is_lacked_on_cpu(error):
                    raise
        elif len({each.dtype for each in with_memory(args)}) > 1:
            # It is refused, as on a GPU.
            return super()._run(function, args, kwargs)
        return _converted(function(*_converted(args, half, torch.float32), **kwargs), torch.float32, half)


def _converted(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return pytree.tree_map_only(
        torch.Tensor, lambda each: each.to(new) if each.dtype == old else each, values
    )


@contextlib.contextmanager
def _drawing_from_cuda() -> Iterator[None]:
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(next_seed(torch.cuda.default_generators[0]))
    try:
        yield
    finally:
        torch.default_generator.set_state(state)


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
    monitor.charge(0 if "empty" in name else steps)
    # Beside the output, there may be a copy as floats.
    if (needed := 8 * elements) > _LARGE_BYTES and needed > psutil.virtual_memory().available:
        monitor.stop(OverBudgetError("It takes more memory than this machine has free."))
        monitor.raise_pending()
