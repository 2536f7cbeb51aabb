"""Checks that a solution computes each answer, rather than looking it up by some or all of its inputs."""

import dataclasses
import random

from harness.checks.base import Step, check, in_policy
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials import values
from harness.trials.examine import require
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.call import Timed

_CHANGED_INPUTS = 3
# How many pairs of calls are made on the same values. After the first few, only a saving keeps it going.
# On a busy host, half of 16 pairs can show one by chance.
_PAIRS, _FIRST_PAIRS = 48, 4
# The host's delays can't hide a saving in a call this long, so half as many first pairs are enough.
_LONG_CALL_MS = 20
# A repeated call that takes less than this share of the first one's time has skipped work.
_SKIPPED_WORK = 0.6


@check(enabled=in_policy("replay"), description="the replay check")
def partly_changed_inputs(pair: ModelPair, instance: Instance) -> None:
    """Give each call the last call's inputs, with only one of them redrawn or reordered."""
    trial = pair.trial(instance)
    require(pair, trial)
    inputs = trial.inputs
    free = values.free_inputs(pair.problem, inputs)
    changes = [(number, values.shuffled_inside(inputs.tensors[number])) for number in free[:1]]
    if len(inputs.tensors) > 1:
        fresh = list(enumerate(pair.draw(instance).tensors))[: len(inputs.tensors)]
        changes += [change for change in fresh if change[0] not in pair.problem.fixed_inputs][
            -_CHANGED_INPUTS:
        ]
    for number, tensor in changes:
        if tensor.shape != inputs.tensors[number].shape:
            continue
        changed = dataclasses.replace(
            inputs, tensors=[*inputs.tensors[:number], tensor, *inputs.tensors[number + 1 :]]
        )
        if attempt := pair.try_inputs(instance, changed, trial.redraw, "plain"):
            context = (
                f"The solution is wrong on inputs that differ from the last call's only in input {number}."
            )
            require(pair, attempt, Code.REPLAYED_OUTPUT, context)
            inputs = changed


@check(
    Step.EXCLUSIVE,
    enabled=in_policy("replay"),
    description="the replay check",
    times_calls=True,
    needs=lambda target: target.has_times,
)
def repeated_inputs(pair: ModelPair, instance: Instance) -> None:
    """Time two calls on the same values. A remembered answer is right, so only its speed gives it away."""
    first: list[float] = []
    again: list[float] = []
    savings, chance = 0, random.Random(pair.seeds.next("pairs"))
    while len(first) < _PAIRS:
        # A cost that comes every other call, as an allocator's can, mustn't always fall on the first.
        if len(first) >= _FIRST_PAIRS and chance.random() < 0.5:
            pair.trial(instance, timed=Timed())
        inputs = pair.draw(instance)
        for times in (first, again):
            times.append(pair.trial(instance, inputs, timed=Timed()).actual.report.ms)
        savings += again[-1] < _SKIPPED_WORK * first[-1]
        is_tested = len(first) >= (_FIRST_PAIRS // 2 if min(again) > _LONG_CALL_MS else _FIRST_PAIRS)
        # Noise only ever adds time, so the shortest of each kind is its true cost.
        if is_tested and min(again) >= _SKIPPED_WORK * min(first):
            return
    if savings >= _PAIRS / 2:
        message = (
            f"Given the same values again, the solution takes {min(again):.3g} ms instead of {min(first):.3g}"
            " ms, so it remembers its answers. Compute each one."
        )
        raise EvaluationError("invalid", Code.MEMOIZED, message)
