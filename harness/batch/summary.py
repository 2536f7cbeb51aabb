"""Sums up a batch as its results arrive, without keeping them."""

import math
import statistics
from collections import Counter
from typing import Any, NamedTuple

from harness.results import scores
from harness.results.schema import JUDGED, Result, to_json_value

_KS = (1, 2, 4, 5, 8, 10, 16, 20, 32, 50, 64, 100)
_COMMONEST = 10


class Candidate(NamedTuple):
    name: str
    id: Any
    status: str
    reward: float | None
    speedup: float | None
    interval: tuple[float, float] | None

    def rank(self) -> tuple[float, bool, float, str]:
        reward = -1 if self.reward is None else self.reward
        speedup = scores.credited(self.speedup, self.interval) if self.speedup and self.interval else 0
        return -reward, self.status != "pass", -speedup, self.name


class Summary:
    def __init__(self, as_kernelbench: bool = False, ranks: bool = False) -> None:
        """With `as_kernelbench`, it also gives fast_p as KernelBench counts it: by mean times, ties too.

        With `ranks`, it also lists every result, the best first.
        """
        self._candidates: list[Candidate] | None = [] if ranks else None
        self._as_kernelbench = as_kernelbench
        self._fast_by_means: Counter[float] = Counter()
        self.statuses: Counter[str] = Counter()
        self.resumed = 0
        self._findings: Counter[str] = Counter()
        self._samples: Counter[str] = Counter()
        self._passes: Counter[str] = Counter()
        self._fast: Counter[float] = Counter()
        self._timed, self._log_speedups = 0, 0.0
        # The solutions that passed their checks and were probed, and those that no probe found wrong.
        self._probed = self._survivors = 0

    def add(self, result: Result, resumed: bool = False) -> None:
        self.statuses[result.status] += 1
        self.resumed += resumed
        if self._candidates is not None and result.solution:
            speed = (result.timing.speedup, result.timing.interval) if result.timing else (None, None)
            self._candidates.append(
                Candidate(result.solution.name, result.id, result.status, scores.reward(result), *speed)
            )
        shown = (each for each in result.findings if each.severity != "note" or result.status == "not_run")
        self._findings.update({finding.code for finding in shown})
        # A result that says nothing about the solution counts neither for it nor against it.
        if result.problem and result.status in JUDGED:
            self._samples[result.problem.hash] += 1
            self._passes[result.problem.hash] += result.status == "pass"
        if result.probes:
            self._probed += 1
            self._survivors += all(each.outcome != "wrong" for each in result.probes)
        if timing := result.timing:
            self._timed += 1
            speedup = scores.credited(timing.speedup, timing.interval)
            self._log_speedups += math.log(speedup)
            self._fast.update(p for p in scores.THRESHOLDS if scores.is_fast(speedup, timing.verdict, p))
            means = [statistics.fmean(side.samples_ms) for side in (timing.reference, timing.solution)]
            self._fast_by_means.update(p for p in scores.THRESHOLDS if means[0] > p * means[1])
        elif result.status == "pass":
            self._fast[0.0] += 1
            self._fast_by_means[0.0] += 1

    def as_dict(self) -> dict[str, Any]:
        judged, fewest = self._samples.total(), min(self._samples.values(), default=0)
        return {
            "total": self.statuses.total(),
            "resumed": self.resumed,
            "judged": judged,
            "problems": len(self._samples),
            "statuses": dict(self.statuses.most_common()),
            "findings": dict(self._findings.most_common(_COMMONEST)),
            "fast_p": _shares(self._fast, judged),
            **({"kernelbench_fast_p": _shares(self._fast_by_means, judged)} if self._as_kernelbench else {}),
            "geometric_mean": math.exp(self._log_speedups / self._timed) if self._timed else None,
            "survive_probes": self._survivors / self._probed if self._probed else None,
            "pass_at_k": {
                str(k): statistics.fmean(
                    scores.pass_at(k, n, self._passes[key]) for key, n in self._samples.items()
                )
                for k in sorted({*_KS, fewest})
                if 0 < k <= fewest
            },
            **({} if self._candidates is None else {"ranking": _ranking(self._candidates)}),
        }


def _ranking(candidates: list[Candidate]) -> list[dict[str, Any]]:
    return [to_json_value(each._asdict()) for each in sorted(candidates, key=Candidate.rank)]


def _shares(counts: Counter[float], judged: int) -> dict[str, float]:
    return {f"{p:g}": counts[p] / judged for p in scores.THRESHOLDS if judged}
