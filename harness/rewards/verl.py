"""Reward functions for verl's `reward.custom_reward_function`. A sample's ground truth is its problem."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from harness.evaluator import Evaluator
from harness.results.schema import Result
from harness.results.scores import credited, reward
from harness.rewards.judging import ReplyJudge

_lock = threading.Lock()


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: object = None, **settings: Any
) -> dict[str, float]:
    """Score one reply. Calls from several threads are judged at the same time."""
    return compute_scores([data_source], [solution_str], [ground_truth], [extra_info], **settings)[0]


def compute_scores(
    data_sources: Sequence[str],
    solution_strs: Sequence[str],
    ground_truths: Sequence[str],
    extra_infos: Sequence[object] | None = None,
    *,
    policy: str = "train",
    device: str = "auto",
    problems: str | None = None,
    ray: str | None = None,
    **_: object,
) -> list[dict[str, float]]:
    """Score many replies. The keywords are an `Evaluator`'s arguments."""
    with _lock:
        judge = _judge(policy, device, problems, ray)
    return list(map(_scores, judge.judge(zip(ground_truths, solution_strs, strict=True))))


@functools.cache
def _judge(policy: str, device: str, problems: str | None, ray: str | None) -> ReplyJudge:
    return ReplyJudge(Evaluator(policy, device, problems, ray=ray))


def _scores(result: Result) -> dict[str, float]:
    """verl averages each key over the samples, so all have the same keys, and none holds None."""
    score = reward(result)
    return {
        "score": score or 0.0,
        "acc": float(result.status == "pass"),
        "judged": float(score is not None),
        "speedup": credited(result.timing.speedup, result.timing.interval) if result.timing else 0.0,
    }
