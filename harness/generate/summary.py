"""Sums up a run. Its samples are the conversations, since the turns of one aren't independent."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from harness.batch.summary import Summary
from harness.generate.conversations import Conversation
from harness.results.schema import Result
from harness.results.scores import merit


class RunSummary:
    def __init__(self, turns: int, as_kernelbench: bool) -> None:
        self.best = Summary(as_kernelbench)
        self._solved, self._tokens = [0] * turns, Counter[str]()
        # By cause, the conversations that are left out of every score.
        self.unfinished: Counter[str] = Counter()

    def add(self, results: Sequence[Result], resumed: bool) -> Result:
        """Count a finished conversation by its best result, and return that."""
        self.best.add(best := max(results, key=merit), resumed)
        for turn in range(len(self._solved)):
            self._solved[turn] += any(each.status == "pass" for each in results[: turn + 1])
        return best

    def add_tokens(self, conversation: Conversation) -> None:
        for turn in conversation.turns:
            self._tokens.update(prompt=turn.prompt_tokens or 0, completion=turn.completion_tokens or 0)

    def as_dict(self) -> dict[str, Any]:
        finished = self.best.statuses.total()
        return self.best.as_dict() | {
            "turns": [
                {"turn": turn, "solved": count / finished if finished else None}
                for turn, count in enumerate(self._solved, 1)
            ],
            "tokens": {kind: self._tokens[kind] for kind in ("prompt", "completion")},
            "unfinished": self.unfinished.total(),
        }
