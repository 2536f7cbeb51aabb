"""Shares a judge as a named Ray actor, for a trainer that runs on Ray."""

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
        self._asked = asked
        # The actor lasts only while a handle does, and while the process that made it does.
        self._actor: Any = None

    def judge(self, pairs: Sequence[Pair]) -> list[Result]:
        options = {"name": name_of(self._asked), "namespace": "kernel-harness", "get_if_exists": True}
        try:
            actor: Any = self._actor or (
                ray.remote(JudgeActor)
                .options(**options, num_cpus=0, max_concurrency=_THREADS)
                .remote(self._asked)
            )
            self._actor = actor
            results: list[Result] = ray.get(actor.judge.remote(pairs))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            self._actor = None
            raise JudgeUnavailableError(f"Ray lost the judge: {str(error)[:300]}") from None
        return results
