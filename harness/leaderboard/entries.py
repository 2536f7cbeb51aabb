"""Combines all of one author's runs on one problem into an entry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.leaderboard.measures import Measure, Run, View, pooled
from harness.results.schema import Finding, Result, Status, Verdict
from harness.results.scores import merit


@dataclass
class Entry:
    author: str
    status: Status
    source_hash: str
    runs: int
    own_kernel: bool | None
    # None if it failed, or if no probes ran.
    survives_probes: bool | None
    findings: list[Finding]
    # The runs that it is made of, and their numbers. They aren't part of the leaderboard's JSON.
    members: Sequence[Run] = field(repr=False)
    measures: Mapping[View, Measure] = field(repr=False)
    # The rest belongs to one view.
    measure: Measure | None = field(default=None, repr=False)
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    median_ms: float | None = None
    baseline_ms: float | None = None
    share_of_limit: float | None = None
    rank: int | None = None
    tied: bool = False

    @property
    def shown(self) -> Result:
        """The run that failed, or else the latest."""
        results = [each.result for each in self.members]
        return next((each for each in results if each.status != "pass"), results[-1])

    def seen_in(self, view: View) -> "Entry":
        facts = self.author, self.status, self.source_hash, self.runs, self.own_kernel, self.survives_probes
        measure = self.measures.get(view)
        entry = Entry(*facts, self.findings, self.members, self.measures, measure)
        if measure:
            entry.speedup, low, high, entry.verdict, entry.median_ms, entry.baseline_ms, *_ = measure
            entry.interval, entry.share_of_limit = (low, high), measure.share_of_limit
        return entry


def entry_from(author: str, runs: Sequence[Run]) -> Entry:
    """Combine the runs of the author's latest source, or of a search's best. The oldest run is first."""
    chosen = runs[-1].result
    if search := chosen.search:
        chosen = max((each.result for each in runs if each.result.search == search), key=merit)
    source = chosen.solution
    assert source
    members = [run for run in runs if run.result.solution and run.result.solution.hash == source.hash]
    results = [each.result for each in members]
    failure = next((each for each in results if each.status != "pass"), None)
    passes = [] if failure else results
    # The same warning comes with other numbers in each run.
    findings = {each.code: each for run in ([failure] if failure else results) for each in run.findings}
    ran = [each.custom_kernels.ran for each in passes if each.custom_kernels]
    outcomes = {probe.outcome for each in passes for probe in each.probes}
    return Entry(
        author=author,
        status=failure.status if failure else "pass",
        source_hash=source.hash,
        runs=len(members),
        own_kernel=False not in ran if {True, False} & set(ran) else None,
        survives_probes="wrong" not in outcomes if outcomes else None,
        findings=[*findings.values()],
        members=members,
        measures={} if failure else pooled(members),
    )
