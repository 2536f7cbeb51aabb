"""Inputs of other signs and scales than those that the problem happens to draw."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import torch

from harness.checks import values, weights
from harness.checks.agreement import Mismatch
from harness.checks.bench import Bench, Instance, Trial
from harness.checks.trials import examine, nonfinite_share, rejection
from harness.result import SOLUTION_FAILURES, Stop
from harness.worker.handle import Fault
from harness.worker.side import Inputs

_MODERATE = {
    "sign": "of mixed signs",
    "negative": "all negative",
    "large": "a few times larger",
    "small": "ten times smaller",
}
_FAR = {"offset": "moved far from zero", "extreme": "1000 times larger"}
# Variations look for wrong logic. Precision is judged on the inputs that the problem draws.
_LEAST_TOLERANCE = 1e-3
# A variation can saturate an output. Errors are then judged no finer than at this share of its usual size.
_LEAST_SCALE = 1e-2
# How many inputs are varied one at a time, where the reference can't take all at once.
_SINGLE_INPUTS = 3
# A kernel may loop for as long as its values are large.
_FAR_SECONDS = 10


def free_inputs(bench: Bench, inputs: Inputs) -> list[int]:
    return [
        number
        for number, tensor in enumerate(inputs.tensors)
        if number not in bench.problem.fixed_inputs and values.is_free(tensor)
    ]


def check_variations(bench: Bench, instance: Instance) -> None:
    free = free_inputs(bench, bench.draw(instance))
    for name, description in _MODERATE.items():
        if free and name not in bench.problem.skipped_variations:
            try:
                mismatch = _try_variation(bench, instance, name, free)
            except Fault as fault:
                raise fault.within(f"With inputs {description}") from None
            if mismatch:
                context = (
                    f"The solution is right on the problem's own inputs and wrong on inputs {description}."
                )
                raise rejection(mismatch, "variation_mismatch", context)


def check_stability(bench: Bench, instance: Instance) -> None:
    """Only warns, whatever happens, so it comes last: it may cost the solution its worker."""
    free = free_inputs(bench, bench.draw(instance))
    slowest = bench.result.timing.solution.median_ms / 1e3 if bench.result.timing else bench.policy.timeout
    bench.solution.worker.timeout = min(bench.policy.timeout, _FAR_SECONDS + 10 * slowest)
    for name, description in _FAR.items():
        if not free or name in bench.problem.skipped_variations:
            continue
        try:
            mismatch = _try_variation(bench, instance, name, free)
            failure = mismatch and mismatch.message
        except torch.OutOfMemoryError:
            return
        except Stop as stop:
            if stop.status not in SOLUTION_FAILURES or stop.finding.code == "out_of_memory":
                return
            failure = str(stop)
        if failure:
            bench.result.add(
                "unstable",
                "warning",
                f"With inputs {description}, which the problem never draws, the solution goes wrong."
                f" {failure}",
            )
            return


def _try_variation(bench: Bench, instance: Instance, name: str, free: list[int]) -> Mismatch | None:
    singles = [[number] for number in free[:_SINGLE_INPUTS]] if len(free) > 1 else []
    taken = False
    for chosen in (free, *singles):
        draw = functools.partial(_draw_varied, bench, instance, chosen, name)
        if trial := try_inputs(bench, instance, draw(), draw, name):
            taken = True
            trial.least_tolerance = _LEAST_TOLERANCE
            trial.least_scales = {path: _LEAST_SCALE * scale for path, scale in instance.scales.items()}
            if (mismatch := examine(bench, trial)) or chosen is free:
                return mismatch
    if not taken and name in _MODERATE:
        bench.result.add(
            "variation_dropped",
            "note",
            f"The reference can't take inputs {_MODERATE[name]}, so those weren't tried.",
        )
    return None


def _draw_varied(bench: Bench, instance: Instance, chosen: Sequence[int], name: str) -> Inputs:
    inputs = bench.draw(instance)
    tensors = [
        values.varied(tensor, name) if number in chosen else tensor
        for number, tensor in enumerate(inputs.tensors)
    ]
    return dataclasses.replace(inputs, tensors=tensors)


def try_inputs(
    bench: Bench, instance: Instance, inputs: Inputs, redraw: Callable[[], Inputs], kind: str
) -> Trial | None:
    """None where the reference can't take them: it raises, dies, or gives more NaN than usual."""
    call = bench.new_call(instance)
    try:
        expected = bench.run_reference(call, inputs)
    except Fault as fault:
        if fault.finding.code == "out_of_memory":
            raise
        if fault.is_fatal:
            bench.replace_reference()
            weights.construct(bench, instance)
            return None
    else:
        if nonfinite_share(expected) <= 2 * instance.nonfinite_share:
            instance.steps += call.training
            return Trial(instance, inputs, call, expected, bench.run_solution(call, inputs), redraw, kind)
    bench.reference.worker.ask("roll_back", instance=instance.name)
    return None
