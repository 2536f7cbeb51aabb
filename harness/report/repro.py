"""Writes a script that shows a failure without the harness."""

import pprint
import re
import textwrap
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.report.text import printable
from harness.results.codes import Code
from harness.results.schema import Result
from harness.spec.job import Job

REPRO_HEADING = "This script exits with 1 while the solution has this fault"
_HARNESS = Path(__file__).parents[1]
_PARTS = "targets/operators.py", "worker/arrangements.py", "report/repro_script.py"
# A GPU may hide these, and the script then passes.
_NEEDS_SANITIZER = (Code.BAD_ACCESS, Code.RACE, Code.UNSET_SHARED_MEMORY, Code.DIVERGENT_BARRIER)
_OF_ANOTHER_KIND = (Code.STATE_MISMATCH, Code.INPUT_MUTATED, Code.RANDOM_MISMATCH, Code.NONDETERMINISTIC)
_VARIATIONS = ("negative", "mixed", "larger", "smaller")
# For building with PyTorch's own headers.
_BUILD_SECONDS = 600


def repro_script(job: Job, result: Result) -> str:
    """Raise UsageError for a failure that no script shows."""
    cause, wrong = result.findings[0], [each for each in result.probes if each.outcome == "wrong"]
    if job.problem.rules or result.status == "invalid" or cause.code in _OF_ANOTHER_KIND:
        what = "another set's problem" if job.problem.rules else cause.code
        raise UsageError(f"No script can show this for {what}. Judge it again with --seed {result.seed}.")
    probe = next(
        (each for each in wrong if cause.code == Code.WRONG_PROBE and each.call in cause.message), None
    )
    calls: list[list[dict[str, Any]]] = [[{}, {}]]
    if probe:
        calls = [
            [
                {**step, "checks_operators": True} if probe.kind == "operator" else step
                for step in probe.steps or ()
            ]
        ]
    elif cause.code == Code.VARIATION_MISMATCH:
        calls = [[{"variation": name}] for name in _VARIATIONS]
    workloads = job.workloads[:1] if probe else [job.workloads[0], *job.further_cases]
    training, is_plain = (
        job.problem.mode_under(job.policy) == "train",
        not {"stream", "tiling"} & set(calls[0][0]),
    )
    case = {
        "problem": str(job.problem.path.absolute()),
        "solution": str(job.solution.path.absolute()),
        "import_paths": [str(each) for each in (*job.solution.import_paths, *job.problem.import_paths)],
        "device": "cpu" if (result.device or {}).get("type") == "cpu" else "cuda",
        "precision": job.policy.precision,
        "dtype": job.problem.dtype,
        "float32_weights": job.problem.float32_weights,
        "tolerance": 1e-4 if cause.code == Code.IMPRECISE else 2e-3,
        "constants": [_shape_of(each.case, dict(each.constants), result) for each in workloads],
        "calls": calls,
        "modes": [training, not training][: 1 + (cause.code == Code.MODE_MISMATCH)],
        "passes": [False, True][: 1 + (job.checks_gradients and is_plain)],
        "moves_constant_weights": cause.code == Code.PARAMETER_IGNORED,
        "keeps_outputs": bool(probe and probe.code == Code.REUSED_OUTPUT),
        "may_refuse": bool(probe),
        "timeout": _BUILD_SECONDS + job.policy.timeout,
    }
    lines = [f"{REPRO_HEADING}: {cause.message}"]
    if (probe.code if probe else cause.code) in _NEEDS_SANITIZER:
        lines.append("A GPU may hide it. If so, run the script under compute-sanitizer.")
    words = textwrap.wrap(" ".join(printable(" ".join(lines)).split()), 108)
    heading = "".join(f"# {line}\n" for line in words)
    # The first line can't be the user's text, where Python would look for the file's encoding.
    parts = [
        f"#!/usr/bin/env python3\n#\n{heading}\nCASE = {pprint.pformat(case, sort_dicts=False)}\n",
        *map(_source, _PARTS),
    ]
    return "\n\n".join([*parts, 'if __name__ == "__main__":\n    main(CASE)\n'])


def _shape_of(case: str, constants: dict[str, Any], result: Result) -> dict[str, Any]:
    """The emulator may have used a smaller one."""
    emulated: dict[str, Any] = (
        result.settings.get("emulated_shapes", {}).get("cases", {}).get(case, constants)
    )
    return emulated


def _source(name: str) -> str:
    return re.sub(
        r"(?s)^\"\"\".*?\"\"\"\n|from harness\S+ import (\(.*?\)|\w+)\n",
        "",
        (_HARNESS / name).read_text("utf-8"),
    )
