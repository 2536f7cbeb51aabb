"""Whether the times that a solution's worker reported can be believed."""

import statistics
from collections.abc import Sequence

from harness.result import Stop
from harness.worker.side import Reply

# A busy machine can delay a few calls in a row, so a doubt stands only if it outlasts this many more rounds.
ROUNDS_TO_BE_SURE = 30
# Waiting for an idle device takes a few microseconds, and more with many streams.
_LEFTOVER_MS = 0.015
# Around a call both workers flush the cache, copy the outputs and answer. That varies, but not this much.
_OVERHEAD_FACTOR, _OVERHEAD_MS = 1.5, 1.0


def doubt(
    reference: Sequence[Reply], solution: Sequence[Reply], empty: Sequence[Reply], rehearsals: int
) -> Stop | None:
    """`empty` are calls of the solution's worker that skip forward: its process may just be slow."""
    reported = statistics.median(reply.ms for reply in solution)
    ours, theirs = (statistics.median(reply.leftover_ms for reply in side) for side in (reference, solution))
    if theirs - ours > _LEFTOVER_MS:
        message = (
            f"After forward returned, the GPU worked for {theirs - ours:.3g} ms more on another stream. Make"
            " the default stream wait for it."
        )
        return Stop("invalid", "unjoined_work", message)
    # A busy machine only ever adds time, so the solution's better calls are held to the reference's worse.
    overhead = max(
        sorted(reply.wall_ms - reply.ms for reply in side)[len(side) * 3 // 4]
        for side in (reference, empty)
        if side
    )
    unaccounted = sorted(reply.wall_ms - reply.ms for reply in solution)[len(solution) // 4]
    if unaccounted > _OVERHEAD_FACTOR * overhead + _OVERHEAD_MS + reported * (1 + 2 * rehearsals):
        message = (
            f"The solution's worker reported {reported:.3g} ms a call, and by the judge's clock a call takes"
            f" {reported + unaccounted - overhead:.3g} ms."
        )
        return Stop("invalid", "clock_mismatch", message)
    return None
