"""The questions that the rules may put to the reference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from harness.correctness.answers import Answer
from harness.correctness.metrics import ErrorStats


class Oracle:
    """Answers one call of the reference again, in other ways. This base class knows nothing more.

    None means that the reference can't be run that way. An answer is valid only until the next question.
    """

    # What the reference's operators do.
    ranks_values = has_unsorted_topk = has_long_sum = False

    def __init__(self) -> None:
        self._own_errors: dict[str, list[ErrorStats]] = defaultdict(list)

    def suspects_tf32(self) -> bool:
        """Return whether cuDNN's TF32 may have moved an answer, so that the call should be made without."""
        return False

    def own_errors(self, path: str) -> list[ErrorStats]:
        """Return the reference's errors in calls like this one. The rules add what they measure."""
        return self._own_errors[path]

    def following(self, choices: Sequence[torch.Tensor], closeness: float) -> "tuple[Oracle, Answer] | None":
        """Break ties as these outputs do, where that is valid. The new oracle's answer stays valid."""
        return None

    def with_each_tie_break(self, closeness: float) -> Iterator[Answer]:
        """Prefer the first of tied scores, then the last, and then the best that would be left out."""
        return iter(())

    def is_random(self) -> bool:
        return False

    def with_other_seeds(self, count: int) -> Iterator[Answer]:
        return iter(())

    def unwritten_elements(self, paths: Sequence[str]) -> dict[str, torch.Tensor]:
        """Return, for each tensor that has any, a mask of the elements that the reference never writes."""
        return {}

    def in_float64(self) -> Answer | None:
        return None

    def without_tf32(self) -> Answer | None:
        return None

    def on_other_inputs(self, paths: Sequence[str]) -> tuple[Answer, Answer] | None:
        """Draw new inputs of the same kind. Return the usual answer, and the one in float64."""
        return None

    def with_rounded_sums(self) -> Answer | None:
        """Answer in float64, but with each long sum as wrong as adding its terms one by one makes it."""
        return None

    def on_nudged_inputs(self, size: float, seed: int) -> Answer | None:
        """Answer in float64, with each input changed by up to this share. Seed 0 moves all of them alike."""
        return None

    def release_memory(self) -> None:
        """Let go of the last answer."""
