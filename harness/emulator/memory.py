"""Knows which of the host's memory is the emulated GPU's."""

import ctypes
import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from harness.emulator.native import DEVICE_BIT

_MAP_NORESERVE = 0x4000
# Left unused after an allocation, so that a short overrun doesn't land in the next one.
_GAP_BYTES = 4096
_ALIGNMENT, _SWEPT_EVERY = 512, 1024


def untouched_memory(size: int) -> mmap.mmap:
    """Return zeros that take no memory until they are written."""
    memory = mmap.mmap(-1, size + _GAP_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def on_host(address: int) -> int:
    return address & ~DEVICE_BIT


def with_memory(values: Iterable[Any]) -> list[Any]:
    """Return the tensors and storages among an operator's arguments or results."""
    found = []
    for each in values:
        if isinstance(each, torch.Tensor | torch.UntypedStorage):
            found.append(each)
        elif isinstance(each, list | tuple):
            found += with_memory(each)
    return found


class DeviceMemory:
    def __init__(self) -> None:
        # A storage's bounds are its own, not those of a block that an allocator cut it from.
        self._storages: dict[int, tuple[StorageWeakRef, int, int]] = {}
        self._allocations: dict[int, tuple[mmap.mmap, int]] = {}
        # The sizes of the host's ranges that kernels may use.
        self._pinned: dict[int, int] = {}
        self.peak_bytes = 0
        # This counts storages that have gone until the next sweep.
        self._most_bytes = 0

    def add(self, storage: torch.UntypedStorage) -> None:
        place, known = (storage.data_ptr() | DEVICE_BIT, storage.nbytes()), self._storages.get(storage._cdata)
        if not known or known[1:] != place:
            self._storages[storage._cdata] = (StorageWeakRef(storage), *place)
            self._most_bytes += place[1] + _ALIGNMENT
            if self._most_bytes > self.peak_bytes or not len(self._storages) % _SWEPT_EVERY:
                self.peak_bytes = max(self.peak_bytes, self.tensor_bytes())

    def tensor_bytes(self) -> int:
        """Return the memory that tensors take now, as torch's allocator would count it."""
        self._storages = {key: each for key, each in list(self._storages.items()) if not each[0].expired()}
        self._most_bytes = sum(size + -size % _ALIGNMENT for _, _, size in self._storages.values())
        return self._most_bytes

    def pin(self, address: int, size: int) -> int:
        self._pinned[address] = size
        return address

    def unpin(self, address: int) -> None:
        self._pinned.pop(address, None)
        self.free(address | DEVICE_BIT)

    def is_pinned(self, address: int) -> bool:
        return any(start <= address < start + size for start, size in self._pinned.items())

    def allocate(self, size: int) -> int:
        memory = untouched_memory(size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory)) | DEVICE_BIT
        self._allocations[address] = memory, size
        return address

    def free(self, address: int) -> bool:
        return self._allocations.pop(address, None) is not None

    def ranges(self) -> list[tuple[int, int]]:
        """Return the start and the size of each, in order. A range that holds another is left out."""
        self.tensor_bytes()
        every = {
            *self._pinned.items(),
            *(each[1:] for each in self._storages.values()),
            *((start, each[1]) for start, each in self._allocations.items()),
        }
        return list(
            _innermost(sorted((each for each in every if each[1]), key=lambda each: (each[0], -each[1])))
        )

    def holds(self, address: int, size: int) -> bool:
        return not size or any(
            start <= address and address + size <= start + length for start, length in self.ranges()
        )


def _innermost(ranges: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for (start, size), (following, _) in zip(ranges, [*ranges[1:], (1 << 63, 0)], strict=False):
        if following >= start + size:
            yield start, size
