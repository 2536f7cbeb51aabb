"""How a model's tensors are seeded, laid out, watched and shared between the judge and a worker."""

import mmap
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch.utils import _pytree as pytree

from harness.targets.base import Target
from harness.worker.call import Placement, TensorAt

# torch's own allocator aligns to this, and kernels count on it.
ALIGNMENT = 512
HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Inputs:
    # A model's arguments, with a `TensorAt` in place of each tensor.
    arguments: Any
    tensors: list[torch.Tensor]


def split_inputs(values: Iterable[Any], target: Target, precision: str) -> Inputs:
    """Take the tensors out of a model's arguments, moving them to the target and to its precision."""
    tensors: list[torch.Tensor] = []

    def take(tensor: torch.Tensor) -> TensorAt:
        if tensor.layout != torch.strided:
            raise TypeError("sparse inputs aren't supported; return their parts as dense tensors")
        dtype = HALF_TYPES.get(precision) if tensor.is_floating_point() else None
        tensors.append(with_layout_of(tensor, tensor.detach().resolve_conj().to(target.torch_device, dtype)))
        return TensorAt(len(tensors) - 1)

    return Inputs(pytree.tree_map_only(torch.Tensor, take, list(values)), tensors)


def span(shape: Sequence[int], stride: Sequence[int]) -> int:
    """Return the number of elements from a tensor's first to its last, gaps included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def misalignment(tensor: torch.Tensor) -> int:
    """Return how many bytes past an aligned address a view starts."""
    return int(tensor.storage_offset()) * tensor.itemsize % ALIGNMENT


def with_layout_of(original: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return `values`, with the strides and the misalignment of `original`."""
    shape, stride = original.shape, original.stride()
    start = int(original.storage_offset()) % (ALIGNMENT // values.itemsize)
    is_alike = (values.stride(), misalignment(values)) == (stride, start * values.itemsize)
    # Elements that share their memory can't take different values.
    if is_alike or _overlaps(shape, stride):
        return values
    return values.new_empty(start + span(shape, stride)).as_strided(shape, stride, start).copy_(values)


def _overlaps(shape: Sequence[int], stride: Sequence[int]) -> bool:
    covered = 1
    for step, size in sorted(zip(stride, shape, strict=True)):
        if size > 1 and step < covered:
            return True
        covered += (size - 1) * step
    return False


def place(tensor: torch.Tensor, after: int, misaligned_by: int = 0) -> Placement:
    """Return the first aligned place for a tensor at or past the byte `after`."""
    shape, stride = tuple(tensor.shape), tensor.stride()
    offset = -(-after // ALIGNMENT) * ALIGNMENT + misaligned_by
    return Placement(
        str(tensor.dtype), shape, stride, offset, offset + span(shape, stride) * tensor.dtype.itemsize
    )


def dtype_of(placement: Placement) -> torch.dtype:
    dtype = getattr(torch, placement.dtype.removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{placement.dtype} is not a dtype")
    return dtype


def tensor_at(storage: torch.UntypedStorage, placement: Placement) -> torch.Tensor:
    """Return a view that has a storage of its own, like a newly made tensor."""
    tensor = torch.empty(0, dtype=dtype_of(placement), device=storage.device)
    lead = placement.offset % ALIGNMENT
    own = storage[placement.offset - lead : placement.end]
    return tensor.set_(own, lead // tensor.itemsize, placement.shape, placement.stride)


class Buffer:
    """Shared memory on a target. It is freed when the last tensor in it is, in every process."""

    def __init__(self, descriptor: int, size: int, target: Target) -> None:
        self.size, self._target = size, target
        self.bytes = target.map_shared(descriptor, size)
        self.address, self.device = self.bytes.data_ptr(), self.bytes.device
        self._storage = self.bytes.untyped_storage()

    @classmethod
    def create(cls, size: int, target: Target) -> tuple["Buffer", int]:
        """Return a new buffer, and the descriptor that a worker can map it by. The caller closes that."""
        descriptor, size = target.allocate_shared(max(size, mmap.PAGESIZE))
        return cls(descriptor, size, target), descriptor

    def tensor(self, placement: Placement) -> torch.Tensor:
        """Return the tensor at a placement. Raise ValueError if it doesn't lie within the buffer."""
        itemsize = dtype_of(placement).itemsize
        size = span(placement.shape, placement.stride) * itemsize
        if (
            min((placement.offset, *placement.shape, *placement.stride)) < 0
            or not placement.offset + size == placement.end <= self.size
            or placement.offset % itemsize
        ):
            raise ValueError("the tensor lies outside its buffer")
        return tensor_at(self._storage, placement)

    def copy_in(self, placement: Placement, source_address: int) -> None:
        """Queue a copy on the default stream. Unlike torch's, it lets no other Python thread run."""
        if placement.end > placement.offset:
            self._target.copy(
                self.address + placement.offset, source_address, placement.end - placement.offset
            )


def seed_everything(seed: int, target: Target) -> None:
    """Seed torch, Python and NumPy."""
    # torch.manual_seed visits every backend, which takes longer than a small kernel.
    for generator in target.generators():
        generator.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
