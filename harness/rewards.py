"""A reward for reinforcement learning."""

from harness.result import SOLUTION_FAILURES, Result


def reward(result: Result) -> float | None:
    """0 for a failure, or where none of its own kernels ran. Else 1, plus the speedup if it was timed.

    None where the result says nothing of the solution: drop or retry that sample.
    """
    if result.status in SOLUTION_FAILURES:
        return 0.0
    if result.status != "pass" or not result.custom_kernels or result.custom_kernels.ran is None:
        return None
    if not result.custom_kernels.ran:
        return 0.0
    if not result.timing:
        return 1.0
    # A tie's ratio is noise, which must not be learnt from.
    return 1 + (1.0 if result.timing.verdict == "tie" else result.timing.speedup)
