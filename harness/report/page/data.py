"""The data that the page's views are drawn from. Every rank and standing in it is worked out here."""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from harness.leaderboard.boards import Board, Table, conditions_of, grouped
from harness.leaderboard.comparison import OUTCOMES
from harness.leaderboard.entries import Entry, entry_from
from harness.leaderboard.measures import CHOICES, Measure, Run, View
from harness.leaderboard.omissions import Omission
from harness.leaderboard.ranking import timed_count
from harness.leaderboard.reading import Leaderboard
from harness.report.boards import lead_of, standing_notes
from harness.report.page.evidence import CHUNK_SIZE, Evidence
from harness.report.text import printable
from harness.results.schema import SOLUTION_FAILURES, Finding

Data = dict[str, Any]
# The same few names come up in every result.
_name = functools.lru_cache(1 << 16)(printable)
_VIEWS = list(itertools.starmap(View, itertools.product(*CHOICES.values())))


@functools.cache
def _key(view: View) -> str:
    return printable("|".join(view))


def page_data(leaderboard: Leaderboard, evidence: Evidence) -> Data:
    numbers = {
        conditions_of(board.tables[0].runs[0].result): number
        for number, board in enumerate(leaderboard.boards)
    }
    unjudged: dict[int | None, list[Omission]] = defaultdict(list)
    for each in leaderboard.omissions:
        if each.reason == "not run" and each.result:
            # A result that has no device goes with every board.
            unjudged[numbers.get(conditions_of(each.result), -1) if each.result.device else None].append(each)
    return {
        "boards": [
            _board(board, [*unjudged[None], *unjudged[number]], evidence)
            for number, board in enumerate(leaderboard.boards)
        ],
        "omissions": [_omission(each, evidence) for each in leaderboard.omissions],
        "outcomes": OUTCOMES,
        "failures": SOLUTION_FAILURES,
        "chunkSize": CHUNK_SIZE,
    }


def _omission(omission: Omission, evidence: Evidence) -> Data:
    result, replacement = omission.result, omission.replacement
    return {
        "reason": omission.reason,
        "problem": _name(omission.problem),
        "author": _name(omission.author),
        "detail": printable(omission.detail),
        "words": [result.status, *(_name(each.code) for each in result.findings)] if result else [],
        "result": evidence.number_of(result) if result else None,
        "replacement": evidence.number_of(replacement) if replacement else None,
    }


def _board(board: Board, unjudged: Sequence[Omission], evidence: Evidence) -> Data:
    folders = _folder_names(board, evidence)
    gaps: dict[str, dict[str, Omission]] = defaultdict(dict)
    for each in unjudged:
        gaps[each.problem][each.author] = each
    tables = [
        _table(table, gaps[table.problem] if table.counts else {}, folders, evidence)
        for table in board.tables
    ]
    levels = sorted({table.level for table in board.tables} - {""}, key=int)
    timed = {view for table in board.tables for entry in table.entries for view in entry.measures}
    # The views in which nothing was timed all look the same.
    views = {_key(each) if each in timed else "untimed": each for each in _VIEWS}
    standings = {}
    for key, view in views.items():
        seen = board.seen_in(view)
        standings[key] = {level: _standings(seen.at_level(level)) for level in ("", *levels)}
        for data, table in zip(tables, seen.tables, strict=True):
            data["rankings"][key] = _ranking(table, data["entries"])
    return {
        "title": printable(board.title),
        "authors": sorted({each["author"] for table in tables for each in table["entries"]}),
        "levels": levels,
        "folders": list(folders.values()),
        "standings": standings,
        "tables": tables,
    }


def _folder_names(board: Board, evidence: Evidence) -> dict[str, str]:
    """Folders are worth comparing unless each is just one author's."""
    results = (run.result for table in board.tables for run in table.runs)
    places = {(evidence.folder_of(each), each.author) for each in results}
    folders = sorted({folder for folder, _ in places})
    if len(folders) < 2 or len(places) == len(folders) == len({author for _, author in places}):
        return {}
    root = os.path.dirname(os.path.commonpath(folders))
    return {folder: printable(os.path.relpath(folder, root)) for folder in folders}


def _standings(board: Board) -> Data:
    return {
        "problems": len(board.counted),
        "timedProblems": timed_count(board.counted),
        "lead": printable(lead_of(board.standings)),
        "rows": [
            vars(each) | {"author": _name(each.author), "notes": standing_notes(each)}
            for each in board.standings
        ],
    }


def _ranking(table: Table, entries: Sequence[Data]) -> Data:
    positions = {each["author"]: position for position, each in enumerate(entries)}
    return {
        "rows": [(positions[_name(each.author)], each.rank, each.tied) for each in table.entries],
        "fastest": [positions[_name(each)] for each in table.fastest],
    }


def _table(
    table: Table, gaps: Mapping[str, Omission], folders: Mapping[str, str], evidence: Evidence
) -> Data:
    judged = {each.author for each in table.entries}
    return {
        "problem": _name(table.problem),
        "version": printable(table.version),
        "counts": table.counts,
        "level": table.level,
        "entries": [
            *(_entry(each, evidence) for each in table.entries),
            *(_gap(gaps[author], evidence) for author in sorted(gaps.keys() - judged)),
        ],
        "byFolder": list(_entries_by_folder(table, folders, evidence)) if folders else [],
        "runs": [_run(each, evidence) for each in table.runs],
        "rankings": {},
    }


def _entries_by_folder(table: Table, folders: Mapping[str, str], evidence: Evidence) -> Iterator[Data]:
    groups = grouped(table.runs, lambda each: (evidence.folder_of(each), each.author or ""))
    for (folder, author), runs in groups.items():
        yield _entry(entry_from(author, runs), evidence) | {"folder": folders[folder]}


def _entry(entry: Entry, evidence: Evidence) -> Data:
    return {
        "author": _name(entry.author),
        "status": entry.status,
        "ownKernel": entry.own_kernel,
        "survives": entry.survives_probes,
        **_codes(entry.findings),
        "result": evidence.number_of(entry.shown),
        "members": [evidence.number_of(each.result) for each in entry.members],
        # An entry of one run has that run's.
        "measures": _measures(entry.measures) if entry.runs > 1 else None,
    }


def _gap(omission: Omission, evidence: Evidence) -> Data:
    assert omission.result
    return {
        "author": _name(omission.author),
        "status": "not_run",
        "codes": [_name(each.code) for each in omission.result.findings[:1]],
        "notes": [omission.result.status],
        "result": evidence.number_of(omission.result),
        "members": [],
        "measures": {},
    }


def _codes(findings: Iterable[Finding]) -> Data:
    codes: Data = {"codes": [], "notes": []}
    for each in findings:
        codes["notes" if each.severity == "note" else "codes"].append(_name(each.code))
    return codes


def _measures(measures: Mapping[View, Measure]) -> dict[str, Measure]:
    return {_key(view): each for view, each in measures.items()}


def _run(run: Run, evidence: Evidence) -> Data:
    result = run.result
    assert result.solution
    return {
        "result": evidence.number_of(result),
        "author": _name(result.author or ""),
        "time": printable(result.time),
        "status": result.status,
        "ownKernel": result.custom_kernels and result.custom_kernels.ran,
        "source": printable(result.solution.hash[:8]),
        "measures": _measures(run.measures),
    }
