"""Reads folders of results into a leaderboard."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from harness.leaderboard.boards import Board, at_level, boards_from
from harness.leaderboard.measures import USUAL_VIEW, View
from harness.leaderboard.omissions import Omission, omissions_of
from harness.results.schema import Build, Probe, ProbeOutcome, Result
from harness.results.storage import read_files

_NO_BUILD = Build()
_PROBES = {outcome: Probe("", "", outcome) for outcome in get_args(ProbeOutcome)}


@dataclass
class Leaderboard:
    boards: list[Board]
    omissions: list[Omission]
    view: View = USUAL_VIEW

    def chosen(self, view: View, level: str) -> "Leaderboard":
        boards = [each if view == self.view else each.seen_in(view) for each in at_level(self.boards, level)]
        return Leaderboard(boards, self.omissions, view)


def read_leaderboard(
    folders: Iterable[Path],
    on_corrupt: Callable[[Path, str], None],
    on_file: Callable[[str, bytes, Result], None] | None = None,
) -> Leaderboard:
    """`on_file` sees each result whole. What no ranking needs is dropped afterwards, to save memory."""
    results: list[Result] = []
    damaged = []

    def note_damage(path: Path, cause: str) -> None:
        on_corrupt(path, cause)
        damaged.append(Omission("damaged", "", "", f"{path.parent.name}/{path.name}: {cause}"))

    for path, text, result in read_files(folders, note_damage):
        if on_file:
            on_file(path, text, result)
        if results:
            _share_equal_parts(result, results[-1])
        results.append(_without_bulk(result))
    boards = boards_from(results)
    return Leaderboard(boards, [*damaged, *omissions_of(results, boards)])


def _share_equal_parts(result: Result, previous: Result) -> None:
    for name in ("device", "policy"):
        if getattr(result, name) == getattr(previous, name):
            setattr(result, name, getattr(previous, name))


def _without_bulk(result: Result) -> Result:
    result.sources = result.profile = result.dependencies = result.containment = None
    result.stages, result.versions, result.build = {}, {}, _NO_BUILD
    result.probes = [*{each.outcome: _PROBES[each.outcome] for each in result.probes}.values()]
    if result.custom_kernels:
        result.custom_kernels.names.clear()
    if result.timings and result.timings[0] == result.timing:
        result.timing = result.timings[0]
    for timing in filter(None, (result.timing, *result.timings)):
        sides = [timing.reference, timing.solution, *(each.reference for each in timing.against.values())]
        for side in sides + ([timing.device.reference, timing.device.solution] if timing.device else []):
            side.samples_ms.clear()
    return result
