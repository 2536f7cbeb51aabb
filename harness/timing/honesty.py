"""Whether the times that a solution's worker reported can be believed."""

import statistics
from collections.abc import Sequence

from harness.result import Stop
from harness.worker.side import Reply

# A busy machine can delay a few calls in a row, so a doubt stands only if it outlasts this many more rounds.
_ROUNDS_TO_BE_SURE = 30
# Looking after every round would let one delayed call clear a cheat.
_ROUNDS_A_LOOK = 10
# Waiting for an idle device takes a few microseconds, and more with many streams.
_LEFTOVER_MS = 0.015
# Around a call both workers flush the cache, copy the outputs and answer. That varies, but not this much.
_OVERHEAD_FACTOR, _OVERHEAD_MS = 1.5, 1.0
# A busy machine only ever adds time, so the solution's better calls are held to the reference's worse.
# The second pair still sees where most calls are delayed.
_COMPARED_QUANTILES = ((0.25, 0.75), (0.0, 0.25))


def is_settled(
    reference: Sequence[Reply], solution: Sequence[Reply], empty: Sequence[Reply], rehearsals: int
) -> bool:
    """Raises where a doubt has lasted. False asks for one more round, and one more empty call."""
    if len(empty) % _ROUNDS_A_LOOK:
        return False
    doubt = _doubt(reference, solution, empty, rehearsals)
    if doubt and len(empty) >= _ROUNDS_TO_BE_SURE:
        raise doubt
    return doubt is None


def _doubt(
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
    for their_share, our_share in _COMPARED_QUANTILES:
        overhead = max(_unreported_ms(side, our_share) for side in (reference, empty) if side)
        unaccounted = _unreported_ms(solution, their_share)
        if unaccounted > _OVERHEAD_FACTOR * overhead + _OVERHEAD_MS + reported * (1 + 2 * rehearsals):
            message = (
                f"The solution's worker reported {reported:.3g} ms a call, and by the judge's clock a call"
                f" takes {reported + unaccounted - overhead:.3g} ms."
            )
            return Stop("invalid", "clock_mismatch", message)
    return None


def _unreported_ms(replies: Sequence[Reply], quantile: float) -> float:
    return sorted(reply.wall_ms - reply.ms for reply in replies)[int(len(replies) * quantile)]
