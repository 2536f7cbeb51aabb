"""A solution must compute each answer, not look it up by a part or by the whole of its inputs."""

import dataclasses

from harness.checks import values
from harness.checks.bench import Bench, Instance
from harness.checks.trials import require
from harness.checks.variations import free_inputs, try_inputs
from harness.result import Stop

_CHANGED_INPUTS = 3
# Pairs of calls on the same values. The check ends early where none of the first saves time.
_PAIRS, _FIRST_PAIRS = 16, 4
_SKIPPED_WORK = 0.6


def check_partial_keys(bench: Bench, instance: Instance) -> None:
    """Each call's inputs are the last call's, but for one of them, or for the order inside one."""
    trial = bench.trial(instance)
    require(bench, trial)
    inputs = trial.inputs
    free = free_inputs(bench, inputs)[:_CHANGED_INPUTS]
    changes = [(number, values.shuffled_inside(inputs.tensors[number])) for number in free[:1]]
    if len(inputs.tensors) > 1:
        fresh = list(enumerate(bench.draw(instance).tensors))[: len(inputs.tensors)]
        changes += [change for change in fresh if change[0] not in bench.problem.fixed_inputs][
            -_CHANGED_INPUTS:
        ]
    for number, tensor in changes:
        if tensor.shape == inputs.tensors[number].shape:
            changed = dataclasses.replace(
                inputs, tensors=[*inputs.tensors[:number], tensor, *inputs.tensors[number + 1 :]]
            )
            if attempt := try_inputs(bench, instance, changed, trial.redraw, "plain"):
                require(
                    bench,
                    attempt,
                    "replayed_output",
                    "The solution is wrong on inputs that differ from the last call's only within input"
                    f" {number}.",
                )
                inputs = changed


def check_whole_key(bench: Bench, instance: Instance) -> None:
    """Such an answer is right, so only the time that it saves gives it away."""
    bench.hush()
    first: list[float] = []
    again: list[float] = []
    savings = 0
    while len(first) < _PAIRS:
        inputs = bench.draw(instance)
        for times in (first, again):
            times.append(bench.trial(instance, inputs, timed=True).actual.ms)
        savings += again[-1] < _SKIPPED_WORK * first[-1]
        if len(first) >= _FIRST_PAIRS and not savings:
            return
    # Noise only ever adds time, so the least of each kind is its true cost.
    if savings >= _PAIRS / 2 and min(again) < _SKIPPED_WORK * min(first):
        message = (
            f"Given the same values again, the solution takes {min(again):.3g} ms instead of {min(first):.3g}"
            " ms: it remembers its answers. Compute each one."
        )
        raise Stop("invalid", "memoized", message)
