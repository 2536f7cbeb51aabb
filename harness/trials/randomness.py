"""Compares a solution with a random reference by statistics, when the two draw different numbers."""

import dataclasses
import statistics
from collections.abc import Callable

import torch

from harness.compare import location
from harness.compare.metrics import FLOORS, Difference, Tolerance, sample
from harness.results.codes import Code
from harness.results.schema import sensitive
from harness.trials.pair import ModelPair, Trial
from harness.worker.protocol import CopyOptions

_DRAWS = 12
_SAMPLED_ELEMENTS = 1 << 20
# With 12 draws, a right solution lies this many deviations out about once in a million.
_DEVIATIONS = 10
# Below this many elements the statistics are far from normal.
_MIN_ELEMENTS = 256

_Statistic = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
# Each takes one draw, and another of the reference's to measure it against.
_STATISTICS: dict[str, _Statistic] = {
    "mean": lambda draw, _: draw.mean(),
    "RMS": lambda draw, _: draw.square().mean().sqrt(),
    "share of zeros": lambda draw, _: (draw == 0).double().mean(),
    "distance from another draw of the reference": lambda draw, other: (draw - other).abs().mean(),
}


def is_random(pair: ModelPair, trial: Trial) -> bool:
    known = trial.instance.is_random
    if trial.call.training not in known:
        other = pair.reference.run_copy(
            dataclasses.replace(trial.call, seed=pair.seeds.next("draws"), backward=False, gradients={}),
            trial.inputs,
            CopyOptions(),
        )
        floor, expected = Tolerance.of(FLOORS["fp32"]), trial.expected.tensors
        known[trial.call.training] = bool(other and other.report.drew_random) and any(
            tensor.shape != expected[path].shape
            or not floor.admits(Difference(tensor, expected[path]).measure())
            for path, tensor in (other.tensors if other else {}).items()
        )
    return known[trial.call.training]


def compare(
    pair: ModelPair, trial: Trial, outputs: dict[str, tuple[torch.Tensor, Tolerance]]
) -> tuple[str, str] | None:
    """Return the path of the first output that is unlike every draw of the reference, and a message."""
    mode = "train" if trial.call.training else "eval"
    message = (
        f"In {mode} mode the reference is random, and the solution draws other numbers. Only its outputs'"
        " mean, size, zeros and spread were compared there, and the elements that no draw changes."
    )
    pair.result.report(Code.RANDOM_REFERENCE, message)
    draws: dict[str, list[torch.Tensor]] = {path: [] for path in outputs if not trial.call.backward}
    for _ in range(_DRAWS + 1 if draws else 0):
        reply = pair.reference.run_copy(
            dataclasses.replace(trial.call, seed=pair.seeds.next("draws")), trial.inputs, CopyOptions()
        )
        for path, tensor in (reply.tensors if reply else {}).items():
            if path in draws and tensor.shape == outputs[path][0].shape:
                draws[path].append(sample(tensor, _SAMPLED_ELEMENTS).double())
    for path, drawn in draws.items():
        actual, floor = outputs[path]
        if len(drawn) > _DRAWS and (
            found := _describe_difference(sample(actual, _SAMPLED_ELEMENTS).double(), drawn, floor)
        ):
            return path, f"{path} is unlike any of {len(drawn)} draws of the random reference: {found}"
    return None


def _describe_difference(actual: torch.Tensor, draws: list[torch.Tensor], floor: Tolerance) -> str | None:
    stacked = torch.stack(draws)
    if bool(stacked.isfinite().all()) and not bool(actual.isfinite().all()):
        return "it has NaN or infinity."
    # Both sides may convolve in TF32, and there is no float64 run to tell how much that matters.
    allowed = max(floor.rms, FLOORS["tf32"])
    # An element can be the same in a dozen draws by chance: dropout zeroes it, or keeps it, in each.
    fixed = (stacked == stacked[0]).all(0) & (stacked[0] != 0) & (actual != 0)
    if fixed.any() and not (stacked == 0).any():
        difference, tolerance = Difference(actual[fixed], stacked[0][fixed]), Tolerance.of(allowed)
        wrong = torch.cat(list(difference.excess())) > tolerance.worst
        if (bool(fixed.all()) and bool(wrong.any())) or (
            float(wrong.double().mean()) > 0.5 and len(wrong) >= _MIN_ELEMENTS
        ):
            return (
                f"among the elements that no draw changes, {location.describe(difference, tolerance.worst)}"
            )
    if len(actual) < _MIN_ELEMENTS:
        return None
    actual, other, *others = (draw.nan_to_num(0, 0, 0) for draw in (actual, *draws))
    scale = float(other.square().mean().sqrt())
    for name, statistic in _STATISTICS.items():
        values = [float(statistic(draw, other)) for draw in others]
        given, centre, spread = (
            float(statistic(actual, other)),
            statistics.fmean(values),
            statistics.stdev(values),
        )
        if abs(given - centre) > _DEVIATIONS * spread + (
            max(allowed, 2 / len(actual)) if "zeros" in name else allowed * scale
        ):
            return (
                f"its {name} is {given:.4g}"
                + sensitive(f", and the reference's is {centre:.4g} give or take {spread:.2g}")
                + "."
            )
    return None
