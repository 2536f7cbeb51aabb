"""A reward function for the `reward_funcs` of TRL's GRPO and RLOO trainers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.errors import UsageError
from harness.evaluator import Evaluator, ProblemLike
from harness.results.scores import reward
from harness.rewards.judging import ReplyJudge

Completion = str | Sequence[Mapping[str, Any]]


def make_reward(
    evaluator: Evaluator | None = None, *, column: str = "problem", problem: ProblemLike | None = None
) -> Callable[..., list[float | None]]:
    """Return a reward function. Each sample's problem is in the dataset's `column`, unless one is given.

    The default evaluator has the policy `train`. A sample that gets no verdict has the reward None.
    """
    return _KernelReward(ReplyJudge(evaluator or Evaluator("train")), column, problem)


class _KernelReward:
    """A class, since a trainer may pickle its reward functions."""

    def __init__(self, judge: ReplyJudge, column: str, problem: ProblemLike | None) -> None:
        self._judge, self._column, self._problem = judge, column, problem
        # TRL logs the rewards under this.
        self.__name__ = "kernel_reward"

    def __call__(self, completions: Sequence[Completion], **columns: Any) -> list[float | None]:
        column, problem = self._column, self._problem
        if problem is None and column not in columns:
            raise UsageError(f"The dataset has no column {column!r}. Add it, or pass `column` or `problem`.")
        problems = columns[column] if problem is None else [problem] * len(completions)
        return list(map(reward, self._judge.judge(zip(problems, map(_text, completions), strict=True))))


def _text(completion: Completion) -> str:
    """Return a plain completion, or a conversation's last answer."""
    if isinstance(completion, str):
        return completion
    answers = [message.get("content") for message in completion if message.get("role") == "assistant"]
    content = next(filter(None, reversed(answers)), "")
    return content if isinstance(content, str) else "\n".join(part.get("text") or "" for part in content)
