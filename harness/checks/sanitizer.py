"""Runs a solution under compute-sanitizer, and turns its reports into findings."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

from harness.checks.base import Step, check
from harness.clients.worker import WorkerClient, WorkerError
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Finding, Result
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.protocol import Sanitize, ToolReport

_PREFIX = "========="
_REPORT_OPENINGS = {
    Code.BAD_ACCESS: re.compile(
        r"Invalid \S+ (read|write|atomic)|Out-of-range|Misaligned|Stack overflow|Illegal"
    ),
    Code.RACE: re.compile(r"(Error|Warning): Race reported", re.IGNORECASE),
}
_REMEDIES = {
    Code.BAD_ACCESS: "Check the kernel's bounds and alignment.",
    Code.RACE: "Put __syncthreads() or __syncwarp() between the two accesses to shared memory.",
}
_REPORT_LINES = 6
_INTERNAL_ERROR = "Internal Sanitizer Error"


@check(
    Step.SANITIZE, enabled=attrgetter("options.sanitize"), needs=lambda target: not target.watches_accesses
)
def compute_sanitizer(pair: ModelPair, instance: Instance) -> None:
    job, program = pair.job, pair.runtime.toolchain.find_tool("compute-sanitizer")
    if not pair.target.runs_cuda:
        return _report_skipped(pair.result, "it watches only kernels on a GPU.")
    if not program:
        return _report_skipped(pair.result, "it isn't installed. It comes with the CUDA toolkit.")
    # A case's backward workload covers its forward one. Small cases go first, where a fault shows soonest.
    main, *further = {workload.case: workload for workload in job.workloads}.values()
    own = [name for kernel in pair.result.build.kernels for name in re.findall(r"\w+", kernel.name)]
    # Triton's kernels, and those that `forward` builds, aren't among the built ones.
    own += re.findall(r"\b(?:def|void)\s+(\w+)", "\n".join(job.solution.files.values()))
    request = Sanitize(
        program,
        job.problem,
        job.solution,
        pair.target,
        job.policy.precision,
        [*further, main],
        own_kernels=own,
    )
    worker = pair.runtime.start_worker(job.problem, job.solution, job.policy, None, pair.progress)
    with contextlib.closing(worker):
        return sanitize(pair.result, worker, request)


def _reports(log: str) -> list[list[str]]:
    return [
        [
            " ".join(line.removeprefix(_PREFIX).split())
            for line in block.splitlines()
            if line.startswith(_PREFIX)
        ]
        for block in re.split(rf"^{_PREFIX}\s*(?:COMPUTE-SANITIZER)?\s*$", log, flags=re.MULTILINE)
    ]


def _unknown_report(log: str) -> str | None:
    for report in _reports(log):
        lines = [line for line in report if "SUMMARY" not in line]
        if lines and not any(opening.match(lines[0]) for opening in _REPORT_OPENINGS.values()):
            return " ".join(lines[:_REPORT_LINES])
    return None


def findings_in(log: str) -> Iterator[Finding]:
    """Yield a finding for the first report of each kind."""
    reports = _reports(log)
    for code, opening in _REPORT_OPENINGS.items():
        if lines := next((report for report in reports if report and opening.match(report[0])), None):
            shown = [
                line for line in lines[:_REPORT_LINES] if not line.startswith(("Saved host", "Host Frame"))
            ]
            # The sanitizer only warns of a race within one warp, which is usually harmless.
            is_mild = lines[0].lower().startswith("warning")
            yield Finding(
                str(code),
                "warning" if is_mild else "error",
                f"compute-sanitizer: {' '.join(shown)[:700]}. {_REMEDIES[code]}",
            )


def sanitize(result: Result, worker: WorkerClient, request: Sanitize) -> None:
    """Run memcheck and racecheck. `worker` has no device, and starts the sanitizer inside its sandbox."""
    caveat = ""
    for tool in ("memcheck", "racecheck"):
        try:
            report = worker.ask(replace(request, tool=tool))
            if tool == "racecheck" and _INTERNAL_ERROR in report.log + report.output:
                # On Hopper it fails on cuBLAS and cuDNN kernels unless it watches them too. That is slow, so
                # the main case, which is the last, is left out.
                smaller = request.workloads[:-1] or request.workloads
                report = worker.ask(replace(request, tool=tool, workloads=smaller, watches_libraries=True))
                if len(request.workloads) > 1:
                    caveat = (
                        " racecheck left out the main case, since it had to watch a library's kernels too."
                    )
        except WorkerError as error:
            return _report_skipped(result, f"its {tool} didn't finish. {error}")
        for finding in findings_in(report.log):
            if finding.severity == "error":
                raise EvaluationError("incorrect", finding.code, finding.message)
            result.findings.append(finding)
        if not report.finished or "SUMMARY" not in report.log:
            return _report_skipped(result, f"its {tool} stopped early: {_cause(report)}")
        if unknown := _unknown_report(report.log):
            message = f"compute-sanitizer's {tool} made a report of an unfamiliar kind: {unknown[:700]}"
            return result.report(Code.NOT_SANITIZED, message)
    return result.report(
        Code.SANITIZED, f"compute-sanitizer's memcheck and racecheck found no error.{caveat}"
    )


def _cause(report: ToolReport) -> str:
    errors = re.findall(rf"^{_PREFIX} Error: (.*)", report.log, re.MULTILINE)
    return " ".join([*errors[:1], report.output.strip()[-300:]])


def _report_skipped(result: Result, reason: str) -> None:
    result.report(Code.NOT_SANITIZED, f"compute-sanitizer didn't check this solution: {reason}")
