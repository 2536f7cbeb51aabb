"""Compares a probe's answers. Only a clear error counts, and only where the reference can be trusted."""

from dataclasses import replace

from harness.correctness.answers import Mismatch
from harness.correctness.metrics import Difference, rms
from harness.correctness.randomness import is_repeated
from harness.correctness.tolerance import FLOORS
from harness.probes.attempt import SkippedError
from harness.trials.agreement import standard_of
from harness.trials.examine import examine
from harness.trials.oracle import ReferenceOracle
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance, Trial

# Probes look for wrong logic, and a tiny output says little about rounding. These multiply its floor.
_MIN_TOLERANCE, _FLOORS = 2e-3, 3
# A size of 1 can make an output all zeros. Errors are judged no finer than at this share of its usual size.
_MIN_SCALE = 0.1
_MASK = -3e4


def compare(pair: ModelPair, main: Instance, trial: Trial, least: float = 0) -> Mismatch | None:
    expected = trial.expected.tensors
    usual = standard_of(pair, trial)
    floors = [usual.tolerance_for(path, each.dtype).rms for path, each in expected.items()]
    # cuDNN chooses its precision by shape and layout.
    floors += [FLOORS["tf32"]] * pair.reference.work.uses_cudnn
    trial.min_tolerance = max(least, _MIN_TOLERANCE, _FLOORS * max(floors, default=0))
    of_inputs = max((rms(each) for each in trial.inputs.tensors if each.is_floating_point()), default=0)
    trial.min_scales = {path: _MIN_SCALE * min(each, of_inputs) for path, each in main.scales.items()}
    mismatch = examine(pair, trial)
    exact = mismatch and ReferenceOracle(pair, trial).in_float64()
    if mismatch and exact and (wanted := expected.get(mismatch.path)) is not None:
        error = Difference(wanted, exact[mismatch.path], trial.min_scales.get(mismatch.path, 0))
        if wanted.is_floating_point() and error.measure().relative > trial.min_tolerance:
            raise SkippedError("The reference is itself inexact here.")
    # The solution has passed at this precision, so another is no remedy.
    return mismatch and replace(mismatch, message=mismatch.message.removesuffix(mismatch.remedy).rstrip())


def require_mask(pair: ModelPair, trial: Trial) -> None:
    """A product with -inf is NaN, and the reference may drop that only by chance."""
    finite = [
        each.clamp(min=_MASK) if each.is_floating_point() and each.itemsize > 1 else each
        for each in trial.inputs.tensors
    ]
    answer = pair.reference.run_copy(trial.call, replace(trial.inputs, tensors=finite))
    if not (answer and is_repeated(answer.tensors, trial.expected.tensors)):
        raise SkippedError("The reference doesn't treat -inf as it does a very negative number.")
