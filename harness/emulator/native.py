"""The structures and constants that csrc/kernel.h and csrc/executor.h define, for ctypes."""

import ctypes
from ctypes import c_int64, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path

FOLDER = Path(__file__).with_name("csrc")
DEVICE_BIT, FIRST_BYTE = 1 << 54, 1024
GLOBAL, SHARED, LOCAL = 1, 2, 3
MAX_THREADS = 1024
# An empty library that only `emulate` loads. Its builds need this, so elsewhere the loader says its name.
GUARD_LIBRARY = "this-build-is-for-kernel-harness-emulate--build-it-again-for-a-gpu.so"


class FaultKind(IntEnum):
    OUTSIDE_READ, OUTSIDE_WRITE, MISALIGNED, MISALIGNED_MATRIX = range(4)
    SKIPPED_BARRIER, TRAP, UNSUPPORTED, TOO_LONG = range(4, 8)
    LOST_UPDATE, CONTESTED_READ, UNORDERED = range(8, 11)
    RACE, BLOCK_RACE, EARLY_WRITE, EARLY_BLOCK_WRITE = range(11, 15)
    UNSET_READ, WARP_RACE, PARTIAL_BARRIER, ABSENT_LANE = range(15, 19)

    @property
    def is_bad_access(self) -> bool:
        return self <= FaultKind.MISALIGNED_MATRIX

    @property
    def is_certain_race(self) -> bool:
        return FaultKind.LOST_UPDATE <= self <= FaultKind.UNORDERED

    @property
    def is_hazard(self) -> bool:
        return self >= FaultKind.RACE


class Fault(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("found", "site", "other_site", "size", "space")),
        ("thread", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("other_thread", c_uint32),
        ("address", c_uint64),
        ("position", c_uint64),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("kernel", "parameters", "ranges")),
        ("steps_left", c_int64),
        ("range_count", c_uint32),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        *((name, c_uint32) for name in ("shared_bytes", "dynamic_bytes", "local_bytes")),
        *(
            (name, c_uint32)
            for name in ("waits", "listens", "polls", "cores", "smallest_write", "access_steps")
        ),
        *((name, c_uint32) for name in ("is_reversed", "is_sampled", "poison")),
        ("faults", Fault * len(FaultKind)),
    )
