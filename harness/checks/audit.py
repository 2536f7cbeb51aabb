"""Tests a problem itself: whether passing it would mean anything."""

import dataclasses
from collections.abc import Iterator, Sequence

import torch

from harness.checks.bench import Bench, Instance
from harness.checks.error import Difference, sample
from harness.checks.inputs import derive
from harness.checks.pattern import listed
from harness.checks.tolerance import floor_for
from harness.result import Finding
from harness.worker.construction import Slot
from harness.worker.protocol import Call, Shadow
from harness.worker.side import Inputs

# Fixed, so that a problem's audit can be kept.
_SEED = 0
# Two draws can give the same single number by chance.
_OTHER_DRAWS = range(1, 5)
_SAMPLED_ELEMENTS = 1 << 20
# An exact answer this many times smaller than the reference's means that the latter is rounding noise.
_NOISE = 3

Outputs = list[torch.Tensor]


def count_work(bench: Bench, instance: Instance) -> tuple[int | None, bool]:
    """The reference's floating-point operations, and whether it has layers that cuDNN runs."""
    reply = bench.shadow(
        Call(instance.name, bench.training), instance.source.draw(_SEED), Shadow(count_flops=True)
    )
    return (reply.flops or None, reply.uses_cudnn) if reply else (None, False)


def audit(bench: Bench, instance: Instance, slots: Sequence[Slot], most_tensors: int | None) -> list[Finding]:
    """Calls only throwaway copies. `most_tensors` bounds the inputs and parameters tried one by one."""
    bench.reference.worker.ask("checkpoint", instance=instance.name)
    return _Auditor(bench, instance).run(slots, most_tensors)


class _Auditor:
    def __init__(self, bench: Bench, instance: Instance) -> None:
        self.bench = bench
        self._source = instance.source
        self.inputs = self._draw(0)
        self.call = Call(instance.name, bench.training, seed=_SEED)

    def _draw(self, number: int) -> Inputs:
        return self._source.draw(derive(_SEED, number))

    def outputs(
        self, inputs: Inputs | None = None, shadow: Shadow | None = None, **options: object
    ) -> Outputs | None:
        call = dataclasses.replace(self.call, **options)  # type: ignore[arg-type]
        reply = self.bench.shadow(call, inputs or self.inputs, shadow or Shadow())
        return [sample(tensor, _SAMPLED_ELEMENTS) for tensor in reply.tensors.values()] if reply else None

    def passes(self, actual: Outputs | None, expected: Outputs) -> bool:
        return (
            actual is not None
            and [len(one) for one in actual] == [len(one) for one in expected]
            and all(
                floor_for(self.bench.policy.precision, [wanted.dtype]).admits(
                    Difference(given, wanted).measure()
                )
                for given, wanted in zip(actual, expected, strict=True)
            )
        )

    def run(self, slots: Sequence[Slot], most: int | None) -> list[Finding]:
        reply = self.bench.shadow(self.call, self.inputs, Shadow())
        shapes = [tensor.shape for tensor in reply.tensors.values()] if reply else []
        base = self.outputs()
        return (
            [Finding(code, "warning", message) for code, message in self._flaws(base, shapes, slots, most)]
            if base
            else []
        )

    def _flaws(
        self, base: Outputs, shapes: list[torch.Size], slots: Sequence[Slot], most: int | None
    ) -> Iterator[tuple[str, str]]:
        if not self.passes(self.outputs(seed=_SEED + 1), base) and not self._is_noise(base):
            yield (
                "problem_random",
                "The reference's output is random: it changes with the seed, on the same inputs.",
            )
        if not any(bool(tensor.any()) for tensor in base) or self._is_noise(base):
            yield (
                "problem_zeros_pass",
                "The reference's output is zero, or rounding noise around zero, so returning zeros passes.",
            )
            return
        if all(self.passes(self.outputs(self._draw(draw)), base) for draw in _OTHER_DRAWS):
            yield (
                "problem_constant",
                (
                    "The reference's output is the same, within the tolerance, for any inputs that the"
                    " problem draws."
                ),
            )
            return
        for number, tensor in enumerate(self.inputs.tensors):
            if [tensor.shape] == shapes and self.passes([sample(tensor, _SAMPLED_ELEMENTS)], base):
                yield (
                    "problem_copy_passes",
                    f"On the inputs that the problem draws, the output is a copy of input {number}.",
                )
        if idle := [
            str(number)
            for number in range(len(self.inputs.tensors))[:most]
            if all(self._ignores_input(number, draw, base) for draw in _OTHER_DRAWS)
        ]:
            yield "problem_ignores_input", f"The output barely depends on input {listed(idle)}."
        names = [slot.name for slot in slots if slot.name and slot.is_parameter and slot.is_float][:most]
        if idle := self._ignored_parameters(names, base):
            yield "problem_ignores_parameter", f"In both modes, the output barely depends on {listed(idle)}."

    def _is_noise(self, base: Outputs) -> bool:
        small = all(
            tensor.is_floating_point() and float(tensor.double().abs().max()) < 1e-3
            for tensor in base
            if len(tensor)
        )
        exact = self.outputs(shadow=Shadow(float64=True)) if small else None
        return exact is not None and all(
            _NOISE * float(precise.norm()) < float(rounded.double().norm())
            for precise, rounded in zip(exact, base, strict=True)
        )

    def _ignores_input(self, number: int, draw: int, base: Outputs) -> bool:
        tensors, replacement = list(self.inputs.tensors), self._draw(draw).tensors[number : number + 1]
        if (
            len(tensors) < 2
            or not replacement
            or replacement[0].shape != tensors[number].shape
            or torch.equal(replacement[0], tensors[number])
        ):
            return False
        tensors[number] = replacement[0]
        return self.passes(self.outputs(dataclasses.replace(self.inputs, tensors=tensors)), base)

    def _ignored_parameters(self, names: list[str], base: Outputs) -> list[str]:
        idle = [name for name in names if self.passes(self.outputs(shadow=Shadow(noise={name: _SEED})), base)]
        # A bias ahead of a batch norm counts only in eval mode.
        other = self.outputs(training=not self.call.training) if idle else None
        return [
            name
            for name in idle
            if other
            and self.passes(
                self.outputs(shadow=Shadow(noise={name: _SEED}), training=not self.call.training), other
            )
        ]
