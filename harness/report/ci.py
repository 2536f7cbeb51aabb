"""Formats the gate's outcomes as JUnit XML, and as GitHub Actions' annotations and job summary."""

import contextlib
import os
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

from harness.gate.outcome import Kind, Outcome
from harness.report.text import markdown_table, printable

_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def tally(outcomes: Sequence[Outcome]) -> str:
    counts = Counter((outcome.kind, outcome.place) for outcome in outcomes)
    ordered = sorted(counts, key=lambda key: (get_args(Kind).index(key[0]), key[1]))
    return ", ".join(
        f"{counts[kind, place]} {kind}" + f" on {place}" * bool(place) for kind, place in ordered
    )


def junit(outcomes: Sequence[Outcome]) -> bytes:
    counts = Counter(outcome.kind for outcome in outcomes)
    totals = {
        "tests": len(outcomes),
        "failures": counts["failed"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    attributes = {"name": "kernel-harness", **{name: str(count) for name, count in totals.items()}}
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for outcome in outcomes:
        result, path = outcome.result, printable(outcome.path)
        seconds = f"{result.stages.get('total', 0):.3f}"
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(outcome.problem), name=path, file=path, time=seconds
        )
        if cause := outcome.cause:
            element = ElementTree.SubElement(
                case, _ELEMENTS[outcome.kind], type=cause.code, message=printable(cause.message)
            )
            element.text = printable(cause.message)
        facts = result.status, outcome.place and f"on {outcome.place}", _speedup(outcome)
        lines = [" ".join(filter(None, facts)), f"seed {result.seed}"]
        lines += [f"{each.severity} {each.code}: {each.message}" for each in result.findings]
        lines += [f"probe {each.kind} {each.outcome}: {each.call}" for each in result.probes]
        ElementTree.SubElement(case, "system-out").text = printable("\n".join(lines))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document


def _speedup(outcome: Outcome) -> str:
    timing = outcome.result.timing
    return f"{timing.speedup:.2f}x, {timing.verdict}" if timing else ""


def job_summary(outcomes: Sequence[Outcome]) -> str:
    rows = []
    for outcome in outcomes:
        warnings = ", ".join(each.code for each in outcome.result.findings if each.severity == "warning")
        note = f"{outcome.cause.code}: {outcome.cause.message[:400]}" if outcome.cause else warnings
        rows.append([outcome.kind, outcome.problem, outcome.path, outcome.place, _speedup(outcome), note])
    table = markdown_table(["outcome", "problem", "solution", "ran on", "speedup", "findings"], rows)
    return f"### kernel-harness: {tally(outcomes) or 'nothing to judge'}\n\n{table}\n"


def annotations(outcome: Outcome) -> Iterator[str]:
    shown = [("notice" if outcome.is_excused else "error", outcome.cause)] if outcome.cause else []
    shown += [("warning", each) for each in outcome.result.findings if each.severity == "warning"]
    for level, finding in shown:
        file = os.path.relpath(finding.file or outcome.path, os.environ.get("GITHUB_WORKSPACE") or Path.cwd())
        fields = {"file": file, "line": finding.line or 1, "title": f"{outcome.problem}: {finding.code}"}
        listed = ",".join(f"{name}={_escaped(value, ':,')}" for name, value in fields.items())
        yield f"::{level} {listed}::{_escaped(finding.message)}"


def _escaped(value: object, also: str = "") -> str:
    return "".join(f"%{ord(char):02X}" if char in f"%\n{also}" else char for char in printable(value))


@contextlib.contextmanager
def commands_stopped() -> Iterator[None]:
    """Stop the runner from obeying log lines that start with two colons, as a solution's message could."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"::{token}::", flush=True)
