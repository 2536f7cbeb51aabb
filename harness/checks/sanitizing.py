"""Turns what compute-sanitizer reports of a solution's kernels into findings."""

import dataclasses
import os
import re
import shutil
from collections.abc import Iterator

from harness.build.toolchain import Toolchain
from harness.checks.bench import Bench
from harness.result import Finding, Stop
from harness.worker.handle import Fault, Worker
from harness.worker.protocol import WatchedRun

_PREFIX = "========="
_KINDS = {
    "bad_access": re.compile(
        r"Invalid \S+ (read|write|atomic)|Out-of-range|Misaligned|Stack overflow|Illegal"
    ),
    "race": re.compile(r"(Error|Warning): Race reported", re.IGNORECASE),
}
_REMEDIES = {
    "bad_access": "Check the kernel's bounds and alignment.",
    "race": "Put __syncthreads() or __syncwarp() between the two accesses to shared memory.",
}
_REPORT_LINES = 6
_OWN_FAILURE = "Internal Sanitizer Error"


def find_sanitizer(toolchain: Toolchain) -> str | None:
    folders = [f"{toolchain.cuda_home}/{name}" for name in ("bin", "compute-sanitizer")]
    return shutil.which("compute-sanitizer", path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))


def findings_in(log: str) -> Iterator[Finding]:
    """The first of each kind."""
    reports = [
        [
            " ".join(line.removeprefix(_PREFIX).split())
            for line in block.splitlines()
            if line.startswith(_PREFIX)
        ]
        for block in re.split(rf"^{_PREFIX}\s*(?:COMPUTE-SANITIZER)?\s*$", log, flags=re.MULTILINE)
    ]
    for code, opening in _KINDS.items():
        if lines := next((report for report in reports if report and opening.match(report[0])), None):
            told = [
                line for line in lines[:_REPORT_LINES] if not line.startswith(("Saved host", "Host Frame"))
            ]
            # Two threads of one warp, which most code gets away with.
            is_mild = lines[0].lower().startswith("warning")
            yield Finding(
                code,
                "warning" if is_mild else "error",
                f"compute-sanitizer: {' '.join(told)[:700]}. {_REMEDIES[code]}",
            )


def sanitize(bench: Bench, worker: Worker, program: str, run: WatchedRun) -> None:
    """`worker` has no device of its own, and starts the sanitizer inside its sandbox."""
    limit = ""
    for tool in ("memcheck", "racecheck"):
        try:
            log, finished, output = _watch(worker, program, tool, run)
            if tool == "racecheck" and _OWN_FAILURE in log + output:
                # It fails on Hopper's cuBLAS and cuDNN kernels unless it watches them, which is slow.
                # The main case is the last.
                smaller = dataclasses.replace(run, cases=run.cases[:-1] or run.cases, watches_libraries=True)
                log, finished, output = _watch(worker, program, tool, smaller)
                if len(run.cases) > 1:
                    limit = (
                        " racecheck left out the main case, since it had to watch a library's kernels too."
                    )
        except Fault as fault:
            return note_not_sanitized(bench, f"its {tool} didn't finish. {fault}")
        for finding in findings_in(log):
            if finding.severity == "error":
                raise Stop("incorrect", finding.code, finding.message)
            bench.result.findings.append(finding)
        if not finished or "SUMMARY" not in log:
            return note_not_sanitized(bench, f"its {tool} stopped early: {_cause(log, output)}")
    return bench.result.add(
        "sanitized", "note", f"compute-sanitizer's memcheck and racecheck found no error.{limit}"
    )


def _watch(worker: Worker, program: str, tool: str, run: WatchedRun) -> tuple[str, bool, str]:
    reply = worker.ask("sanitize", program=program, tool=tool, run=run)
    with worker.reading():
        return str(reply["log"]), bool(reply["finished"]), str(reply["output"])


def _cause(log: str, output: str) -> str:
    errors = re.findall(rf"^{_PREFIX} Error: (.*)", log, re.MULTILINE)
    return " ".join([*errors[:1], output.strip()[-300:]])


def note_not_sanitized(bench: Bench, reason: str) -> None:
    bench.result.add("not_sanitized", "warning", f"compute-sanitizer didn't check this solution: {reason}")
