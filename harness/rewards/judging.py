"""Judges a model's replies for a trainer, and never lets a judge that is away look like a wrong kernel."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.errors import JudgeUnavailableError, UsageError
from harness.evaluator import Evaluator, ProblemLike
from harness.results.codes import Code
from harness.results.schema import JUDGED, Finding, Result
from harness.results.scores import reward
from harness.rewards.judge import Judge, LocalJudge, Pair
from harness.rewards.machine_judge import MachineJudge
from harness.spec.problem import problem_from_text
from harness.spec.solution import Solution, solution_from_text

_log = logging.getLogger("harness.rewards")
# The pauses between tries. A restarted node or a freed GPU gets about a minute and a half.
RETRY_SECONDS = (2.0, 10.0, 20.0, 60.0)
_KNOWN_PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x + 1
def get_inputs():
    return [torch.randn(8)]
"""
_KNOWN_BUILD = """
from torch.utils.cpp_extension import load_inline
load_inline("known", "void nothing() {{}}", {}, functions="nothing")
"""


class ReplyJudge:
    """Pickling one keeps its settings, and none of its processes."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._lock = evaluator, threading.Lock()
        self._judges: dict[int, Judge] = {}

    def __reduce__(self) -> tuple[type["ReplyJudge"], tuple[Evaluator]]:
        return ReplyJudge, (self._evaluator,)

    def judge(self, samples: Iterable[tuple[ProblemLike, str]]) -> list[Result]:
        """Judge each reply on its problem. A reply is always text, even if it looks like a path."""
        samples = list(samples)
        names = {each for each, _ in samples if isinstance(each, str)}
        known = {each: self._evaluator.find_problem(each) for each in names}
        read = [
            (known[each] if isinstance(each, str) else self._evaluator.find_problem(each), _read(reply))
            for each, reply in samples
        ]
        judged = iter(self._until_judged([(one, two) for one, two in read if isinstance(two, Solution)]))
        results = [each if isinstance(each, Result) else next(judged) for _, each in read]
        if unjudged := [result for result in results if reward(result) is None]:
            counts = len(unjudged), len(results)
            _log.warning("%d of %d replies got no verdict. The first: %r", *counts, _cause(unjudged[0]))
        return results

    def _until_judged(self, pairs: Sequence[Pair]) -> list[Result]:
        results: dict[int, Result] = {}
        waiting = list(range(len(pairs)))
        for attempt, pause in enumerate((*RETRY_SECONDS, None)):
            try:
                answers = self._judge().judge([pairs[each] for each in waiting]) if waiting else []
                results.update(zip(waiting, answers, strict=True))
                waiting = [each for each in waiting if results[each].status not in (*JUDGED, "problem_error")]
                self._require_working([pairs[each][1] for each in waiting])
            except JudgeUnavailableError as error:
                if pause is None:
                    raise JudgeUnavailableError(f"The judge stayed unavailable. {error}") from None
                _log.warning("The judge is unavailable, and is tried again in %g s. %s", pause, error)
                time.sleep(pause)
            else:
                # The judge works, so only a failure of its own is worth one more try.
                waiting = [each for each in waiting if results[each].status == "harness_error"]
                if attempt or not waiting:
                    break
        return [results[each] for each in range(len(pairs))]

    def _require_working(self, unjudged: Sequence[Solution]) -> None:
        """A solution that is known to work shows whether the judge is at fault, or the replies."""
        sources = {_known_solution(each.source) for each in unjudged}
        problem = problem_from_text(_KNOWN_PROBLEM, Path("known.py"))
        pairs = [(problem, solution_from_text(each)) for each in sources]
        for result in self._judge().judge(pairs) if pairs else ():
            if result.status not in JUDGED:
                raise JudgeUnavailableError(_cause(result))

    def _judge(self) -> Judge:
        with self._lock:
            if os.getpid() not in self._judges:
                self._judges = {os.getpid(): _shared_judge(self._evaluator)}
            return self._judges[os.getpid()]


def _shared_judge(evaluator: Evaluator) -> Judge:
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        from harness.rewards.ray_judge import RayJudge

        return RayJudge(evaluator)
    return MachineJudge(evaluator) if int(os.environ.get("WORLD_SIZE", 1)) > 1 else LocalJudge(evaluator)


def _known_solution(source: str) -> str:
    """It needs the compilers that the reply needs."""
    build = _KNOWN_BUILD.format('"__global__ void kernel() {}"' if "__global__" in source else None)
    return build * ("load_inline" in source) + "ModelNew = Model"


def _cause(result: Result) -> str:
    return next((finding.message for finding in result.findings), result.status)


def _read(reply: str) -> Solution | Result:
    """Return the reply's solution or, if it is too long or isn't text, its failure."""
    try:
        return solution_from_text(reply)
    except UsageError as error:
        return Result(status="compile_error", findings=[Finding(str(Code.SYNTAX_ERROR), "error", str(error))])
