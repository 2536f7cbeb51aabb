"""What an agent is told of a problem and of a result. A reply never holds a seed or an expected value."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from harness.report.profile import analysis_text
from harness.results.schema import SOLUTION_FAILURES, DeviceTiming, KernelTime, Result, Timing
from harness.results.scores import reward
from harness.spec.problem import Problem

Reply = dict[str, Any]
_SHOWN_KERNELS, _NAME_CHARS, _TEXT_CHARS = 8, 100, 4000
_OPENINGS = {"pass": "Correct.", "compiled": "It compiles. Nothing was run."}


def statement_of(problem: Problem, precision: str) -> str:
    cases = {name: dict(values) for name, values in problem.cases.items() if values}
    lines = [
        f"{problem.name}: {problem.description}".removesuffix(": "),
        problem.rules.entry
        if problem.rules
        else f"Write ModelNew, which does what Model does, in {precision}.",
        *["Its gradients are checked too."] * problem.backward,
        *[f"It is also checked with these constants changed: {cases}"] * bool(cases),
    ]
    return "\n".join([*lines, "", problem.source, *(problem.companions.values() if problem.rules else ())])


def reply_to(result: Result, wants_time: bool = False) -> Reply:
    """Build the reply field by field, so that nothing added to a result later can leak."""
    timing, profile = result.timing, result.profile
    reply: Reply = {
        "status": result.status,
        "text": "\n".join(_lines(result, wants_time))[:_TEXT_CHARS],
        "findings": [dataclasses.asdict(finding) for finding in result.findings],
        "diagnostics": [dataclasses.asdict(diagnostic) for diagnostic in result.build.diagnostics],
        "build": {"path": result.build.path, "seconds": result.build.seconds},
        "own_kernel_ran": result.custom_kernels and result.custom_kernels.ran,
        "reward": reward(result),
    }
    if result.probes:
        reply["probes"] = [
            {"kind": each.kind, "call": each.call, "outcome": each.outcome} for each in result.probes
        ]
        reply["deterministic"] = result.deterministic
    if timing:
        reply |= {"speedup": timing.speedup, "interval": list(timing.interval), "verdict": timing.verdict}
        reply |= {"solution_ms": timing.solution.median_ms, "reference_ms": timing.reference.median_ms}
    if timing and (device := timing.device):
        reply["device"] = {
            "speedup": device.speedup,
            "interval": list(device.interval),
            "verdict": device.verdict,
        }
    if profile:
        sides = {"reference": profile.reference, "solution": profile.solution}
        reply["profile"] = {
            "bound": profile.bound,
            "analyses": list(map(dataclasses.asdict, profile.analyses)),
            **{side: list(map(dataclasses.asdict, kernels[:50])) for side, kernels in sides.items()},
        }
    return reply


def _lines(result: Result, wants_time: bool) -> Iterator[str]:
    if result.status in _OPENINGS:
        yield _OPENINGS[result.status]
    elif result.status not in SOLUTION_FAILURES:
        yield "There is no verdict, and that is not the solution's fault."
    if result.status == "pass" and (result.device or {}).get("type") == "emulated":
        yield "It ran on an emulated GPU, so nothing was timed and its speed isn't known."
    elif result.status == "pass" and wants_time and not result.timing:
        yield "Nothing was timed, so its speed isn't known."
    if result.timing:
        yield _speed(result.timing)
        yield from [f"On the GPU alone: {_speed(result.timing.device)}"] if result.timing.device else ()
    if result.probes:
        yield f"On calls that the problem doesn't declare: {result.probe_counts}."
    for finding in result.findings:
        if finding.severity != "note" or result.status == "not_run":
            yield f"{finding.severity} {finding.code}: {finding.message}"
    if result.status == "compile_error":
        yield from map(str, result.build.diagnostics[1:])
    for kernel in (
        result.build.kernels[:_SHOWN_KERNELS] if result.status == "compiled" or result.profile else ()
    ):
        name = kernel.name.partition("(")[0][:_NAME_CHARS]
        yield (
            f"{name}: {kernel.registers} registers, {kernel.shared_bytes} bytes shared, {kernel.spill_bytes}"
            " spilled"
        )
    if result.profile:
        yield result.profile.advice
        yield from _kernels("The solution", result.profile.solution)
        yield from _kernels("The reference", result.profile.reference)
        yield from map(analysis_text, result.profile.analyses)


def _speed(timing: Timing | DeviceTiming) -> str:
    return (
        f"{timing.speedup:.2f}x ({timing.interval[0]:.2f} to {timing.interval[1]:.2f}), {timing.verdict}: "
        f"{timing.solution.median_ms:.4g} ms against the reference's {timing.reference.median_ms:.4g} ms."
    )


def _kernels(side: str, kernels: list[KernelTime]) -> Iterator[str]:
    yield f"{side} makes {sum(kernel.launches for kernel in kernels)} launches:"
    for kernel in kernels[:_SHOWN_KERNELS]:
        yield f"  {kernel.ms:.4g} ms in {kernel.launches} of {kernel.name[:_NAME_CHARS]}"
