"""Records what a run used of the user's machine, and reports a refusal that may explain a failure."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.clients.access import quotable_files
from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerClient
from harness.errors import UsageError
from harness.process.paths import is_closed_setting
from harness.process.view import View
from harness.results import dependencies
from harness.results.codes import Code
from harness.results.schema import Result
from harness.spec.companions import named_paths
from harness.spec.environment import mentioned
from harness.spec.job import CompileJob, Job
from harness.spec.sources import read_text

_REFUSED = re.compile(r"(?i)Permission denied|No such file|No module named|cannot open|not found|not exist")
_NO_NETWORK = re.compile(
    r"(?i)Network is unreachable|name resolution|Name or service not known|offline|couldn't connect to"
    r"|Internet connection|outgoing traffic"
)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.])/[^\s'\":,)>]+")
_MAX_REFUSALS = 3


def record_surroundings(
    runtime: Runtime,
    job: Job | CompileJob,
    result: Result,
    worker: WorkerClient | None,
    by_reference: Collection[str] = (),
) -> None:
    """`worker` is the solution's, and `by_reference` are the paths that the reference read."""
    files = {**job.solution.files, **(job.problem.files if job.problem else {})}
    reads = worker.reads if worker else set()
    view = (worker and worker.view) or runtime.view(job.problem, job.solution, job.policy)
    is_enforced = (result.containment or {}).get("no_outside_reads")
    # Even the hash of a file that it may not read would give something away.
    refused = [path for path in sorted(reads) if is_enforced and not view.allows(path)]
    others = {
        path
        for path in reads.difference(refused).union(by_reference)
        if Path(path) not in files and runtime.is_lasting(path)
    }
    dependencies.record(result, others)
    if isinstance(job, Job) and job.options.keep_source:
        result.sources = {str(path): text for path, text in quotable_files(job.solution, view).items()}
    if result.status in ("pass", "compiled", "harness_error") or not result.findings:
        return
    texts = [*files.values(), *_python_texts(others)]
    for name in mentioned(runtime.dropped_variables(job.policy), texts):
        message = (
            f"The code mentions {name}, which is set here and wasn't passed on. Pass it with --env {name}."
        )
        result.report(Code.VARIABLE_DROPPED, message)
    _report_other_refusals(runtime, result)
    if is_enforced:
        _report_denied_reads(runtime, job, result, view, refused, texts, by_reference)


def _report_denied_reads(
    runtime: Runtime,
    job: Job | CompileJob,
    result: Result,
    view: View,
    refused: list[str],
    texts: list[str],
    by_reference: Collection[str],
) -> None:
    problem_files = job.problem.files if job.problem else {}
    failure = result.findings[0].message
    # Native code and imports fail without Python's hooks seeing a read.
    suspects = _suspects(job, [failure, *texts]) if _REFUSED.search(failure) else ()
    denied = [path for path in dict.fromkeys((*refused, *suspects)) if _is_denied(runtime, view, path)]
    for path in sorted(denied, key=lambda path: os.path.basename(path) not in failure)[:_MAX_REFUSALS]:
        message = f"A solution may not read {path}. If it should, pass --allow-read {path}."
        result.report(Code.READ_DENIED, message)
        is_needed = path in by_reference or Path(result.findings[0].file or "") in problem_files
        if is_needed and os.path.basename(path) in failure:
            # The problem needs that file, so no solution could do without it.
            result.status = "not_run"


def _report_other_refusals(runtime: Runtime, result: Result) -> None:
    failure = result.findings[0].message
    if _NO_NETWORK.search(failure):
        message = (
            "Models run without a network. Download what this one needs first: cached models can be read."
        )
        result.report(Code.NETWORK_DENIED, message)
    if "Read-only file system" in failure:
        result.report(Code.WRITE_DENIED, "Models can write only to /tmp, to HOME and beside the solution.")
    wanted = filter(None, map(runtime.in_real_home, _ABSOLUTE_PATH.findall(failure)))
    for path in filter(os.path.exists, wanted):
        message = f"Models have a HOME of their own. Spell {path} out in full, and pass --allow-read {path}."
        result.report(Code.READ_DENIED, message)


def _python_texts(paths: Collection[str]) -> Iterator[str]:
    for path in paths:
        with contextlib.suppress(UsageError):
            yield read_text(Path(path)) if path.endswith(".py") else ""


def _suspects(job: Job | CompileJob, texts: Collection[str]) -> Iterator[str]:
    for text in texts:
        yield from _ABSOLUTE_PATH.findall(re.sub(r"-[IL](?=/)", " ", text))
    yield from map(
        str, (*job.solution.companions, *named_paths(job.solution.files, job.solution.import_paths))
    )


def _is_denied(runtime: Runtime, view: View, path: str) -> bool:
    is_system = path.count("/") < 2 or path.startswith(("//", "/usr/", "/opt/"))
    is_users = runtime.is_lasting(path) and (not is_system or View(view.hidden).allows(path))
    return (is_users or is_closed_setting(path)) and os.path.exists(path) and not view.allows(path)
