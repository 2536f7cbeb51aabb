"""Tests a problem itself, to find out whether passing it means anything."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.checks.base import Step, check, in_policy
from harness.correctness.answers import Answer
from harness.correctness.metrics import are_equal, sample
from harness.correctness.oracle import Oracle
from harness.correctness.review import Review
from harness.errors import listed
from harness.results.codes import Code
from harness.results.schema import Finding
from harness.spec.sources import digest
from harness.trials.pair import ModelPair
from harness.trials.reference import MAIN, Reference
from harness.trials.seeds import derive_seed
from harness.trials.trial import Instance
from harness.worker.call import Call, CopyOptions
from harness.worker.poison import POISON_BYTES
from harness.worker.protocol import Checkpoint
from harness.worker.tensors import Inputs

# A verdict tries this many inputs and parameters one by one. The `audit` command tries all.
_MAX_TENSORS = 12
# The seed is fixed, so that a problem's audit can be cached.
_SEED = 0
# Two draws can give the same single number by chance.
_OTHER_DRAWS = range(1, 5)
_SAMPLED_ELEMENTS = 1 << 20
# An exact answer this many times smaller than the reference's means that the latter is rounding noise.
_NOISE = 3


@check(Step.REFERENCE, enabled=in_policy("audit"))
def problem_audit(pair: ModelPair, instance: Instance) -> None:
    name = f"audit {digest(Path(__file__).read_text('utf-8'))}"
    pair.result.findings += pair.reference.cached(
        name, list[Finding], lambda: audit(pair.reference, _MAX_TENSORS)
    )


def audit(reference: Reference, max_tensors: int | None = None) -> list[Finding]:
    """Find the problem's flaws, by calling copies of its reference. Inputs that it writes count as outputs.

    `max_tensors` limits how many inputs and parameters are tried one by one.
    """
    reference.client.worker.ask(Checkpoint(MAIN))
    return [
        Finding(str(code), code.severity, message) for code, message in _Auditor(reference).flaws(max_tensors)
    ]


def _sampled(answer: Answer) -> Answer:
    return {path: sample(tensor, _SAMPLED_ELEMENTS) for path, tensor in answer.items()}


class _Auditor:
    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.inputs = self._draw(0)
        self.standard = reference.standard(self.inputs.tensors)
        # Memory that the reference never writes must not make it look random.
        poison = POISON_BYTES[0] if reference.work.leaves_memory_unwritten else None
        self.call = Call(MAIN, reference.training, seed=_SEED).poisoned(poison)

    def _draw(self, number: int) -> Inputs:
        return self.reference.inputs.draw(derive_seed(_SEED, number))

    def outputs(
        self, inputs: Inputs | None = None, copy: CopyOptions | None = None, **changes: Any
    ) -> Answer | None:
        result = self.reference.run_copy(
            dataclasses.replace(self.call, **changes), inputs or self.inputs, copy
        )
        return _sampled(result.tensors) if result else None

    def passes(self, actual: Answer | None, expected: Answer) -> bool:
        """Return whether a verdict would take one answer for the other at once."""
        review = Review(actual or {}, self.standard, Oracle()).against(expected)
        return not (review.mismatch or review.doubts) and len(actual or ()) == len(expected)

    def flaws(self, max_tensors: int | None) -> Iterator[tuple[Code, str]]:
        if not (result := self.reference.run_copy(self.call, self.inputs)):
            return
        shapes = [tensor.shape for tensor in result.tensors.values()]
        if not (base := _sampled(result.tensors)):
            return
        del result
        if not self.passes(self.outputs(seed=_SEED + 1), base) and not self._is_noise(base):
            yield (
                Code.PROBLEM_RANDOM,
                "The reference's output is random: it changes with the seed, on the same inputs.",
            )
        if not any(bool(tensor.double().any()) for tensor in base.values()) or self._is_noise(base):
            yield (
                Code.PROBLEM_ZEROS_PASS,
                "The reference's output is zero, or rounding noise around zero, so returning zeros passes.",
            )
            return
        if all(self.passes(self.outputs(self._draw(draw)), base) for draw in _OTHER_DRAWS):
            yield (
                Code.PROBLEM_CONSTANT,
                (
                    "The reference's output is the same, within the tolerance, for any inputs that the"
                    " problem draws."
                ),
            )
            return
        for number, tensor in enumerate(self.inputs.tensors):
            if [tensor.shape] == shapes and self.passes(_sampled(dict.fromkeys(base, tensor)), base):
                yield (
                    Code.PROBLEM_COPY_PASSES,
                    f"On the inputs that the problem draws, the output is a copy of input {number}.",
                )
        if ignored := [
            str(number)
            for number in range(len(self.inputs.tensors))[:max_tensors]
            if all(self._ignores_input(number, draw, base) for draw in _OTHER_DRAWS)
        ]:
            yield Code.PROBLEM_IGNORES_INPUT, f"The output barely depends on input {listed(ignored)}."
        names = [
            weight.name
            for weight in self.reference.weights
            if weight.name and weight.is_parameter and weight.is_float
        ][:max_tensors]
        if ignored := self._ignored_parameters(names, base):
            yield (
                Code.PROBLEM_IGNORES_PARAMETER,
                f"In both modes, the output barely depends on {listed(ignored)}.",
            )

    def _is_noise(self, base: Answer) -> bool:
        small = all(
            tensor.is_floating_point() and float(tensor.double().abs().max()) < 1e-3
            for tensor in base.values()
            if len(tensor)
        )
        exact = self.outputs(copy=CopyOptions(float64=True)) if small else None
        return exact is not None and all(
            _NOISE * float(precise.double().norm()) < float(rounded.double().norm())
            for precise, rounded in zip(exact.values(), base.values(), strict=True)
        )

    def _ignores_input(self, number: int, draw: int, base: Answer) -> bool:
        tensors, replacement = list(self.inputs.tensors), self._draw(draw).tensors[number : number + 1]
        if (
            len(tensors) < 2
            or self.reference.criteria.inputs_are_scratch
            or not replacement
            or replacement[0].shape != tensors[number].shape
            or are_equal(replacement[0], tensors[number])
        ):
            return False
        tensors[number] = replacement[0]
        return self.passes(self.outputs(dataclasses.replace(self.inputs, tensors=tensors)), base)

    def _ignored_parameters(self, names: list[str], base: Answer) -> list[str]:
        ignored = [
            name for name in names if self.passes(self.outputs(copy=CopyOptions(noise={name: _SEED})), base)
        ]
        # A bias ahead of a batch norm counts only in eval mode.
        other = self.outputs(training=not self.call.training) if ignored else None
        return [
            name
            for name in ignored
            if other
            and self.passes(
                self.outputs(copy=CopyOptions(noise={name: _SEED}), training=not self.call.training), other
            )
        ]
