"""Memory that the judge owns and one worker maps, and the tensors laid out in it."""

import ctypes
import mmap
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import torch

from harness.cuda import driver, memory
from harness.worker.memory_file import sealed_file

# torch's own allocator aligns to this, and kernels count on it.
ALIGNMENT = 512


@dataclass(frozen=True)
class Placement:
    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype = getattr(torch, self.dtype.removeprefix("torch."), None)
        if not isinstance(dtype, torch.dtype):
            raise ValueError(f"{self.dtype} is no dtype")
        return dtype

    @property
    def span(self) -> int:
        """The elements from the first to the last, gaps included."""
        return (
            0
            if 0 in self.shape
            else 1 + sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))
        )

    @property
    def end(self) -> int:
        return self.offset + self.span * self.torch_dtype.itemsize


def place(tensor: torch.Tensor, after: int) -> Placement:
    return Placement(
        str(tensor.dtype), tuple(tensor.shape), tensor.stride(), -(-after // ALIGNMENT) * ALIGNMENT
    )


class Buffer:
    """Freed when the last tensor in it is, in every process."""

    def __init__(self, descriptor: int, size: int, device: torch.device) -> None:
        self.size, self.device = size, device
        if device.type == "cpu":
            self.bytes = torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)
        else:
            address = memory.map_descriptor(descriptor, size, device.index)
            layout = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
            owner = _Owner(__cuda_array_interface__=layout)
            weakref.finalize(owner, _unmap, address, size, device).atexit = False
            self.bytes = torch.as_tensor(owner, device=device)
        self.address = self.bytes.data_ptr()
        self._storage = self.bytes.untyped_storage()

    @classmethod
    def create(cls, size: int, device: torch.device) -> tuple["Buffer", int]:
        """The buffer, and a descriptor for a worker to map it by, which the caller closes."""
        size = max(size, mmap.PAGESIZE)
        if device.type == "cpu":
            descriptor = sealed_file(size)
        else:
            try:
                descriptor, size = memory.allocate(size, device.index)
            except driver.DriverError as error:
                if error.code != driver.OUT_OF_MEMORY:
                    raise
                raise torch.OutOfMemoryError(f"{size / 1e9:.1f} GB more don't fit on the GPU") from None
        return cls(descriptor, size, device), descriptor

    def tensor(self, placement: Placement) -> torch.Tensor:
        """With a storage of its own, like a newly made tensor. Raises ValueError outside the buffer."""
        if (
            min((placement.offset, *placement.shape, *placement.stride)) < 0
            or placement.end > self.size
            or placement.offset % ALIGNMENT
        ):
            raise ValueError("the tensor lies outside its buffer")
        return over_storage(self._storage, placement)

    def copy_in(self, offset: int, address: int, size: int) -> None:
        """Queued on the default stream. Keeps the GIL, which torch would hand to any waiting thread."""
        target, source, count = (
            ctypes.c_void_p(self.address + offset),
            ctypes.c_void_p(address),
            ctypes.c_size_t(size),
        )
        if size and self.device.type == "cpu":
            ctypes.pythonapi.memcpy(target, source, count)
        elif size:
            driver.call("cuMemcpyAsync", target, source, count, None)


def over_storage(storage: torch.UntypedStorage, placement: Placement) -> torch.Tensor:
    tensor = torch.empty(0, dtype=placement.torch_dtype, device=storage.device)
    return tensor.set_(storage[placement.offset : placement.end], 0, placement.shape, placement.stride)


class _Owner(SimpleNamespace):
    """Unlike its base, it can be weakly referred to."""


def _unmap(address: int, size: int, device: torch.device) -> None:
    torch.cuda.synchronize(device)
    memory.unmap(address, size)
