"""Shares a judge as a named Ray actor, for a trainer that runs on Ray."""

import threading
from collections.abc import Sequence
from typing import Any

import ray

from harness.errors import JudgeUnavailableError
from harness.evaluator import Evaluator
from harness.results.schema import Result
from harness.rewards.judge import LocalJudge, Pair, name_of
from harness.rewards.placement import ANY_GPU

# Far above the number of replies that a trainer's workers send at once.
_THREADS = 1000


class JudgeActor(LocalJudge):
    def _place(self, asked: Evaluator) -> Evaluator:
        """Ray knows which GPUs the trainer holds, on every node."""
        if not (asked.device in ANY_GPU and ray.cluster_resources().get("GPU")):
            return super()._place(asked)
        if ray.available_resources().get("GPU", 0) < 1:
            raise JudgeUnavailableError(
                "The trainer holds every GPU of the Ray cluster. Leave one to the judge, for example by"
                " lowering trainer.n_gpus_per_node, or add a node."
            )
        return Evaluator(asked.policy, asked.device, ray="auto")


class RayJudge:
    def __init__(self, asked: Evaluator) -> None:
        self._asked, self._lock = asked, threading.Lock()
        # The actor lasts only as long as the handle that made it, so no thread may replace a live one.
        self._actor: Any = None

    def judge(self, pairs: Sequence[Pair]) -> list[Result]:
        with self._lock:
            self._actor = actor = self._actor or self._find_or_start()
        try:
            results: list[Result] = ray.get(actor.judge.remote(pairs))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            with self._lock:
                if self._actor is actor and isinstance(error, ray.exceptions.ActorDiedError):
                    self._actor = None
            raise JudgeUnavailableError(f"Ray lost the judge: {str(error)[:300]}") from None
        return results

    def _find_or_start(self) -> Any:
        naming = {"name": name_of(self._asked), "namespace": "kernel-harness", "get_if_exists": True}
        kind = ray.remote(JudgeActor).options(**naming, num_cpus=0, max_concurrency=_THREADS)
        return kind.remote(self._asked)
