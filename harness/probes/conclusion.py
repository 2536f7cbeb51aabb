"""Puts the probes' outcomes into a result, as warnings or as its failure."""

import dataclasses
from typing import Any

from harness.probes.attempt import Attempt, ProbeCall
from harness.probes.run import Probed
from harness.probes.sizes import Sizes, yaml_name
from harness.results.codes import Code
from harness.results.schema import Axes, EvaluationError, Probe, Result
from harness.spec.job import Job

# For each kind: the fix, the check that would refuse such a call, and the limit that rules it out.
_REMEDIES = {
    "size": ("Handle any size", "check {size} with TORCH_CHECK or assert", "fixed: [{name}]"),
    "empty": (
        "Return before the launch when there is nothing to do",
        "check that {size} > 0",
        "skip: [empty]",
    ),
    "many": (
        "Put the long axis on the grid's first dimension",
        "check that {size} <= 65535",
        "at_most: {{{name}: 65535}}",
    ),
    "huge": (
        "Use 64-bit offsets and the grid's first dimension",
        "check that numel() < 2**31",
        "skip: [huge]",
    ),
    "layout": ("Use the strides or call .contiguous()", "check is_contiguous()", "contiguous: true"),
    "alignment": (
        "Use wide loads only on aligned addresses",
        "check data_ptr() % 16 == 0",
        "skip: [alignment]",
    ),
    "sequence": ("Let a kept workspace grow", "check its size in each call", "fixed: [{every_size}]"),
    Code.REUSED_OUTPUT: (
        "Return a new tensor",
        "clone the buffer before you return it",
        "reuses_output: true",
    ),
    "values": (
        "Compute in float and guard against inf - inf",
        "check the inputs' range",
        "skip: [values]",
    ),
    "stream": (
        "Launch on at::cuda::getCurrentCUDAStream()",
        "check that the current stream is the default one",
        "skip: [stream]",
    ),
    "operator": (
        "Make the schema and the fake say what the operator does",
        "add torch.library.opcheck to your tests",
        "skip: [operator]",
    ),
}


def conclude(job: Job, result: Result, probed: Probed) -> None:
    """Raise EvaluationError if the policy or the problem makes a failure of what was found."""
    sizes, result.deterministic = probed.sizes, probed.is_deterministic
    result.probes = [_record(each, sizes) for each in probed.attempts]
    result.probed_axes = _probed_axes(probed)
    wrong = [each for each in probed.attempts if each.outcome.error]
    if wrong and job.policy.probes == "fail":
        kinds = {each.kind: each for each in reversed(wrong)}
        first, *further = (_failure(each, sizes) for each in wrong if kinds[each.kind] is each)
        result.findings += [each.finding for each in further]
        raise first
    if wrong:
        conditions = dict.fromkeys(
            f"when {each.condition}" if each.condition else f"with {_words(each, sizes)}" for each in wrong
        )
        message = (
            f"Beyond what the problem declares, the solution is wrong {'; '.join(list(conditions)[:6])}."
        )
        result.add(Code.WRONG_PROBE, "warning", message)
    if job.problem.deterministic and result.deterministic is False:
        message = "Equal calls gave different bits, which the problem forbids. Add up in a fixed order."
        raise EvaluationError("incorrect", Code.NONDETERMINISTIC, message)


def _probed_axes(probed: Probed) -> list[Axes]:
    def is_sound(size: str) -> bool:
        seen = {each.outcome.name for each in probed.attempts if (each.kind, each.size) == ("size", size)}
        return bool(seen - {"skipped"}) and "wrong" not in seen

    return [list(each.axes) for each in probed.sizes.items if each.axes and is_sound(each.name)]


def _shape(call: ProbeCall, sizes: Sizes, size: str | None) -> str:
    repeats = call.arrangement.tiling.repeats if call.arrangement.tiling else 1
    values = {name: value * (repeats if name == size else 1) for name, value in call.shape.items()}
    return ", ".join(f"{sizes.spelled(name)}={value}" for name, value in values.items())


def _words(attempt: Attempt, sizes: Sizes) -> str:
    shapes = " then ".join(dict.fromkeys(_shape(each, sizes, attempt.size) for each in attempt.calls))
    shapes += ", a few blocks only" * attempt.calls[0].arrangement.is_sampled
    return f"{attempt.condition} ({shapes})" if attempt.condition and shapes else attempt.condition or shapes


def _record(attempt: Attempt, sizes: Sizes) -> Probe:
    outcome = attempt.outcome
    probe = Probe(attempt.kind, _words(attempt, sizes), outcome.name, outcome.reason)
    if not outcome.error:
        return probe
    steps = [_step(each, sizes) for each in attempt.calls]
    return dataclasses.replace(probe, code=outcome.error.finding.code, steps=steps)


def _step(call: ProbeCall, sizes: Sizes) -> dict[str, Any]:
    """Describe a call as the script from --repro reads it."""
    tiling = call.arrangement.tiling
    parts = {
        "sizes": sizes.constants(call.shape),
        "lengths": [list(each) for each in sizes.lengths(call.shape).items()],
        "changes": [list(each) for each in call.changes.items()],
        "gradient_layout": call.arrangement.gradient_layout,
        "stream": call.arrangement.stream,
        "tiling": tiling and [[number, dim, tiling.repeats] for number, dim in tiling.dims.items()],
    }
    return {name: value for name, value in parts.items() if value}


def _failure(attempt: Attempt, sizes: Sizes) -> EvaluationError:
    error = attempt.outcome.error
    assert error
    name = attempt.size or next(iter(sizes.start), "")
    fix, check, limit = (
        each.format(
            size=sizes.spelled(name) if name else "",
            name=yaml_name(name),
            every_size=", ".join(map(yaml_name, sizes.start)),
        )
        for each in _REMEDIES.get(error.finding.code, _REMEDIES[attempt.kind])
    )
    remedy = f"{fix}, or {check}, or declare `{attempt.limit or limit}` in the problem's limits."
    message = f"Wrong {'when' if attempt.condition else 'with'} {_words(attempt, sizes)}. {error}\n{remedy}"
    status = "incorrect" if error.status == "invalid" else error.status
    return EvaluationError(status, Code.WRONG_PROBE, message).at(error.finding.file, error.finding.line)
