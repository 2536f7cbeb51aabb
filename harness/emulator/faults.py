"""Puts the faults of a launch into words."""

from collections.abc import Sequence

from harness.emulator import native
from harness.emulator.native import Fault, FaultKind, Launch
from harness.emulator.protocol import Observation
from harness.emulator.translate import Translation
from harness.results.codes import Code

_RACE = "{thread} uses {space} memory at {{0}} that {other} wrote at {{1}}, with no barrier between them."
_WORDS = {
    FaultKind.OUTSIDE_READ: (
        Code.BAD_ACCESS,
        "{thread} reads {size} bytes {where}, at {{0}}. Check the kernel's bounds.",
    ),
    FaultKind.OUTSIDE_WRITE: (
        Code.OUT_OF_BOUNDS_WRITE,
        "{thread} writes {size} bytes {where}, at {{0}}. Check the kernel's bounds.",
    ),
    FaultKind.MISALIGNED: (
        Code.BAD_ACCESS,
        "{thread} makes a misaligned access of {size} bytes to {space} memory, at {{0}}.",
    ),
    FaultKind.MISALIGNED_MATRIX: (
        Code.BAD_ACCESS,
        "{thread} loads or stores a wmma fragment with a stride of {size} bytes, at {{0}}. Both the"
        " stride and the address must be multiples of 16 bytes.",
    ),
    FaultKind.LOST_UPDATE: (
        Code.RACE,
        "{thread} updates {space} memory at {{0}} that {other} wrote at {{1}}, and one update can be"
        " lost. {advice}",
    ),
    FaultKind.CONTESTED_READ: (
        Code.RACE,
        "{thread} reads global memory at {{0}} that several blocks write at {{1}}, so it may get another"
        " block's value. Give each block its own part of the buffer, or use shared memory.",
    ),
    FaultKind.UNORDERED: (
        Code.RACE,
        "{thread} uses global memory at {{0}} that another block used at {{1}}, and nothing orders the two."
        " Call __threadfence() between that use and the atomic or flag that announces it.",
    ),
    FaultKind.BLOCK_RACE: (
        Code.RACE,
        "{thread} uses global memory at {{0}} that another block wrote at {{1}}. Blocks run in any order, so"
        " give each its own elements, use atomics, or split the kernel in two.",
    ),
    FaultKind.SKIPPED_BARRIER: (
        Code.DIVERGENT_BARRIER,
        "{thread} waits at the barrier at {{0}}, which {other} goes past. Let every thread reach it.",
    ),
    FaultKind.TRAP: (Code.CUDA_ERROR, "{thread} fails an assertion, or traps, at {{0}}."),
    FaultKind.RACE: (Code.RACE, f"{_RACE} Add __syncthreads(), or use atomics."),
    FaultKind.EARLY_WRITE: (
        Code.RACE,
        "{thread} overwrites {space} memory at {{0}} that {other} uses at {{1}}, with no barrier between"
        " them.",
    ),
    FaultKind.EARLY_BLOCK_WRITE: (
        Code.RACE,
        "{thread} overwrites global memory at {{0}} that another block uses at {{1}}. Blocks run in any"
        " order, so write to another tensor.",
    ),
    FaultKind.WARP_RACE: (
        Code.RACE,
        f"{_RACE} They are in one warp, whose threads needn't keep in step. Add __syncwarp().",
    ),
    FaultKind.UNSET_READ: (
        Code.UNSET_SHARED_MEMORY,
        "{thread} reads shared memory that nothing has set, at {{0}}.",
    ),
    FaultKind.PARTIAL_BARRIER: (
        Code.DIVERGENT_BARRIER,
        "{thread} waits at the barrier at {{0}}, and {other} has returned or waits elsewhere.",
    ),
    FaultKind.ABSENT_LANE: (
        Code.DIVERGENT_BARRIER,
        "{thread} shuffles or votes at {{0}} with a lane that doesn't take part.",
    ),
}
# An address this near a tensor is described by its distance from that.
_NEAR_BYTES = 1 << 30


def describe(
    kind: FaultKind, launch: Launch, translation: Translation, ranges: Sequence[tuple[int, int]]
) -> Observation:
    fault = launch.faults[kind]
    places = tuple(translation.sites[site].location for site in (fault.site, fault.other_site))
    if kind is FaultKind.UNSUPPORTED:
        return Observation(
            "lack",
            translation.lacks.get(fault.site, "this use of a barrier or of a warp's lanes"),
            places=places,
        )
    if kind is FaultKind.TOO_LONG:
        return Observation("too_long", "")
    code, words = _WORDS[kind]
    width, height, _ = launch.block
    number = fault.other_thread
    message = words.format(
        thread=f"Thread {tuple(fault.thread)} of block {tuple(fault.block)}",
        other="another block"
        if number == native.MAX_THREADS
        else f"thread {number % width, number // width % height, number // width // height}",
        space={native.SHARED: "shared", native.LOCAL: "local"}.get(fault.space, "global"),
        size=fault.size,
        advice="Use an atomic." if number == native.MAX_THREADS else "Use an atomic, or a barrier.",
        where=_where(fault, launch, ranges),
    )
    if kind.is_hazard:
        return Observation("hazard", message, code, places)
    follows_from_values = kind is FaultKind.TRAP or (
        kind.is_bad_access and translation.depends_on_data(fault.site)
    )
    return Observation("symptom" if follows_from_values else "fault", message, code, places)


def _where(fault: Fault, launch: Launch, ranges: Sequence[tuple[int, int]]) -> str:
    if fault.space != native.GLOBAL:
        offset = (fault.address - native.FIRST_BYTE + 2**31) % 2**32 - 2**31
        if fault.space == native.SHARED:
            return f"at offset {offset} of the block's {launch.shared_bytes} bytes of shared memory"
        return f"at offset {offset} of its {launch.local_bytes} bytes of local arrays"
    distances = (
        (max(start - fault.address, fault.address - start - size), start, size) for start, size in ranges
    )
    distance, start, size = min(distances, default=(_NEAR_BYTES, 0, 0))
    if distance < _NEAR_BYTES:
        return f"at offset {fault.address - start} of a tensor of {size} bytes"
    return "outside every tensor" if fault.address & native.DEVICE_BIT else "through a null or host pointer"
