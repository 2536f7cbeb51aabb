"""Judges a solution with one fault at a time, and collects the faults that still pass."""

import dataclasses
import os
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.errors import UsageError
from harness.mutation.faults import Fault, faults_in
from harness.results.schema import SOLUTION_FAILURES, Result
from harness.spec.job import Job
from harness.spec.solution import load_solution

# A fault can make a loop endless, so a call gets only a few times what all of the original's calls took.
_MIN_TIMEOUT, _TIMEOUT_FACTOR = 10.0, 3


@dataclass(frozen=True)
class FaultOutcome:
    kind: str
    file: str
    line: int
    # The line without the fault, and with it.
    original: str
    changed: str
    outcome: Literal["caught", "survived", "not_built", "not_judged"]
    codes: list[str]


def choose_faults(job: Job, count: int) -> list[Fault]:
    """Draw up to `count` faults with the job's seed, and return them in the order of the source."""
    if not (faults := faults_in(job.solution)):
        raise UsageError(f"{job.solution.path} has no C++, CUDA or Triton source to inject a fault into.")
    chosen = random.Random(job.options.seed).sample(faults, min(count, len(faults)))
    return sorted(chosen, key=lambda fault: (fault.file, fault.start))


def judge_faults(
    job: Job, original: Result, faults: Sequence[Fault], evaluate: Callable[[Job, str], Result]
) -> list[FaultOutcome]:
    """`original` is the job's own result. `evaluate` is also told which fault it is judging."""
    seconds = sum(original.stages.get(stage, 0) for stage in ("check", "time"))
    timeout = min(job.policy.timeout, max(_MIN_TIMEOUT, _TIMEOUT_FACTOR * seconds))
    policy, files = dataclasses.replace(job.policy, timeout=timeout), job.solution.files
    # The solution's own folder is copied by name, because a folder named `cpu` chooses the device.
    root = Path(os.path.commonpath([job.solution.path.parent.parent, *files]))
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        copies = {file: folder / file.relative_to(root) for file in files}
        for number, fault in enumerate(faults, 1):
            for file, text in files.items():
                copies[file].parent.mkdir(parents=True, exist_ok=True)
                copies[file].write_text(fault.apply(text) if file == fault.file else text, encoding="utf-8")
            faulty = dataclasses.replace(
                job, solution=load_solution(copies[job.solution.path]), policy=policy
            )
            result = evaluate(faulty, f"fault {number} of {len(faults)}")
            outcomes.append(_outcome(fault, files[fault.file], result))
    return outcomes


def _outcome(fault: Fault, text: str, result: Result) -> FaultOutcome:
    line = text.count("\n", 0, fault.start)
    original, changed = (each.split("\n")[line].strip() for each in (text, fault.apply(text)))
    codes = [finding.code for finding in result.findings if finding.severity != "note"]
    outcome = FaultOutcome(fault.kind, str(fault.file), line + 1, original, changed, "not_judged", codes)
    if result.status == "pass":
        return dataclasses.replace(outcome, outcome="survived")
    if result.status == "compile_error":
        return dataclasses.replace(outcome, outcome="not_built")
    return dataclasses.replace(outcome, outcome="caught") if result.status in SOLUTION_FAILURES else outcome
