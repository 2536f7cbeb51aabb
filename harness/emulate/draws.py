"""Draws the numbers that an H100 would draw. Many seeded tests pass only on their own inputs."""

import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from harness.emulator.tensors import next_seed

_BLOCK, _MAX_THREADS, _WORDS = 256, 132 * 2048, 4
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# For a larger range, torch draws two words for each number.
_MAX_RANGE = 1 << 28

# Turns words of the shape (4, threads) into as many numbers.
Transform = Callable[[torch.Tensor], torch.Tensor]


def _unit(words: torch.Tensor) -> torch.Tensor:
    return words.float().mul_(2.0**-32).add_(2.0**-33)


def _normal(dtype: torch.dtype, mean: float = 0, std: float = 1) -> Transform | None:
    def transform(words: torch.Tensor) -> torch.Tensor:
        radii, angles = _unit(words[0::2]).log_().mul_(-2).sqrt_(), _unit(words[1::2]).mul_(2 * math.pi)
        return torch.stack((angles.sin().mul_(radii), angles.cos().mul_(radii)), 1).mul_(std).add_(mean)

    return transform if dtype in _FLOATS and std >= 0 else None


def _uniform(dtype: torch.dtype, low: float = 0, high: float = 1) -> Transform | None:
    def transform(words: torch.Tensor) -> torch.Tensor:
        start, end = torch.tensor([low, high], dtype=dtype)
        values = _unit(words).mul_((end - start).float()).add_(start.float()).to(dtype)
        return values.where(values != end, start)

    return transform if dtype in _FLOATS and low <= high else None


def _whole(dtype: torch.dtype, low: int, high: int | None) -> Transform | None:
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool or high is None:
        return None
    fits = torch.iinfo(dtype).min <= low < high <= min(torch.iinfo(dtype).max + 1, low + _MAX_RANGE - 1)
    return (lambda words: words.long() % (high - low) + low) if fits else None


_TRANSFORMS: dict[str, Callable[..., Transform | None]] = {
    "aten::normal_": _normal,
    "aten::uniform_": _uniform,
    "aten::random_.from": _whole,
}


def draw_as_gpu(library: ctypes.CDLL, name: str, args: Any, generator: torch.Generator | None) -> bool:
    """Fill an operator's first argument, and return True, if its way of drawing is known."""
    if name not in _TRANSFORMS:
        return False
    tensor, generator = args[0], generator or torch.cuda.default_generators[0]
    transform = _TRANSFORMS[name](tensor.dtype, *args[1:])
    if not (transform and generator.device.type == "cuda"):
        return False
    count, first_turn = tensor.numel(), generator.get_offset() // _WORDS
    threads = min(_MAX_THREADS, max(1, -(-count // _BLOCK)) * _BLOCK)
    values = torch.empty(count, dtype=tensor.dtype)
    words, turns = (
        torch.empty(_WORDS, threads, dtype=torch.uint32),
        values.split(_WORDS * threads) if count else (),
    )
    for turn, part in enumerate(turns, first_turn):
        numbers = generator.initial_seed(), turn, threads, words.data_ptr()
        library.kh_philox(*map(ctypes.c_uint64, numbers))
        part.copy_(transform(words).view(-1)[: len(part)])
    generator.set_offset(_WORDS * (first_turn + len(turns)))
    in_memory_order = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    in_memory_order.copy_(values.view(in_memory_order.shape))
    return True


@contextlib.contextmanager
def seeded_from_cuda() -> Iterator[None]:
    """Have the CPU's generator stand in for CUDA's, and leave it as it was."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(next_seed(torch.cuda.default_generators[0]))
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
