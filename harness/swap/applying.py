"""`harness.apply`."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from harness import targets
from harness.errors import UsageError
from harness.results.schema import Result
from harness.results.storage import read_folders
from harness.spec import captured, catalog
from harness.spec.formats import load_problem
from harness.swap import agreement
from harness.swap.evidence import NotAppliedError, best_proven
from harness.swap.loading import generators_kept, libraries
from harness.swap.swaps import Swap, SwapMaker, candidates_in
from harness.targets.base import Target


@dataclass
class Report:
    # Why a problem wasn't used, by its name, or why a module wasn't replaced, by its path.
    skipped: dict[str, str] = field(default_factory=dict)
    # Of the whole model, if it was given example inputs and something was replaced.
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    # By problem.
    _swaps: dict[str, list[Swap]] = field(default_factory=dict, repr=False)

    @property
    def replaced(self) -> list[str]:
        """The paths of the modules, and the full names of the functions."""
        return [each.path for swaps in self._swaps.values() for each in swaps]

    def undo(self) -> None:
        for swaps in self._swaps.values():
            _switch(swaps, False)
        self._swaps.clear()

    def __str__(self) -> str:
        paths = {name: [each.path or "the model" for each in swaps] for name, swaps in self._swaps.items()}
        lines = [f"{name} replaced {', '.join(each)}." for name, each in paths.items()]
        lines += [f"{name} was left out. {reason}" for name, reason in self.skipped.items()]
        if self.speedup and self.interval:
            lines.append(
                f"The whole model is {self.speedup:.2f}x as fast, from {self.interval[0]:.2f} to"
                f" {self.interval[1]:.2f}."
            )
        return "\n".join(lines)


def apply(model: nn.Module, folder: str | os.PathLike[str], example_inputs: Any = None) -> Report:
    """Swap the proven solutions of a folder from `capture` into the model.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments for the model. Given
    those, a swap that changes the model's output or slows it is undone. Bad arguments raise UsageError.
    """
    if not isinstance(model, nn.Module):
        raise UsageError(f"apply takes a torch.nn.Module, and was given a {type(model).__name__}.")
    root = Path(folder).absolute()
    if not (problems := catalog.problems_in(root / "problems")):
        raise UsageError(f"{root} has no problems/. Name the folder that you gave to `capture --out`.")
    report, device = Report(), _device_of(model, example_inputs)
    whole = None if example_inputs is None else _WholeModel(model, example_inputs, device)
    results = list(read_folders([root / "results"], lambda *_: None)) if (root / "results").is_dir() else []
    target = targets.choose(str(device))
    try:
        with torch.accelerator.device_index(device.index), generators_kept(device), libraries().building():
            for name, path in problems.items():
                try:
                    swaps = _swaps_for(model, path, results, target, report)
                    report._swaps[name] = swaps
                    _switch(swaps, True)
                    if whole:
                        whole.require_gain(swaps)
                except (NotAppliedError, UsageError) as reason:
                    _switch(report._swaps.pop(name, ()), False)
                    report.skipped[name] = str(reason)
            if whole and report._swaps:
                found = whole.speedup([each for swaps in report._swaps.values() for each in swaps])
                report.speedup, report.interval = found.ratio, found.interval
    except BaseException:
        report.undo()
        raise
    for place in report.replaced:
        report.skipped.pop(place, None)
    return report


def _switch(swaps: Sequence[Swap], is_on: bool) -> None:
    for each in swaps:
        each.switch(is_on)


def _device_of(model: nn.Module, example_inputs: Any) -> torch.device:
    tensors = (*model.parameters(), *model.buffers(), *pytree.tree_leaves(example_inputs))
    devices = {each.device for each in tensors if isinstance(each, torch.Tensor)} - {torch.device("cpu")}
    if len(devices) > 1 or any(each.type != "cuda" for each in devices):
        raise UsageError(
            f"The model is on {', '.join(sorted(map(str, devices)))}. Put it on the CPU or on one GPU."
        )
    return next(iter(devices), torch.device("cpu"))


def _swaps_for(
    model: nn.Module, path: Path, results: Sequence[Result], target: Target, report: Report
) -> list[Swap]:
    if not (path / captured.FILE).is_file():
        raise NotAppliedError("It wasn't written by `capture`, so nothing says which modules it stands for.")
    problem, origin = load_problem(path), captured.read_captured(path)
    proven = best_proven(problem, results, target)
    if not (candidates := candidates_in(model, origin)):
        raise NotAppliedError(f"The model has no {origin.name}.")
    maker, swaps, reasons = SwapMaker(problem, origin, proven, target), [], {}
    for place, owner in candidates.items():
        try:
            swaps.append(maker.make(place, owner))
        except Exception as error:
            reasons[place] = (
                str(error) if isinstance(error, NotAppliedError) else f"The solution raised {error!r:.300}."
            )
    if not swaps:
        raise NotAppliedError(next(iter(reasons.values())))
    report.skipped |= {place: why for place, why in reasons.items() if place not in report.replaced}
    return swaps


class _WholeModel:
    def __init__(self, model: nn.Module, example_inputs: Any, device: torch.device) -> None:
        self._model, self._device, self._inputs = model, device, example_inputs
        try:
            self._expected = self._output()
        except Exception as error:
            advice = "Give a tensor, a tuple of arguments or a dict of keyword arguments."
            raise UsageError(f"The model raised {error!r:.300} on the example inputs. {advice}") from error

    def _call(self) -> Callable[[], Any]:
        inputs = dict(self._inputs) if isinstance(self._inputs, Mapping) else self._inputs
        # The model may write into them.
        inputs = pytree.tree_map_only(torch.Tensor, torch.clone, inputs)
        if isinstance(inputs, dict):
            return functools.partial(self._model, **inputs)
        return functools.partial(self._model, *(inputs if isinstance(inputs, tuple | list) else [inputs]))

    def _output(self) -> Any:
        with agreement.leaving_no_trace(self._model, self._device):
            return self._call()()

    def speedup(self, swaps: Sequence[Swap]) -> Any:
        with agreement.leaving_no_trace(self._model, self._device):
            return agreement.speedup(self._call(), functools.partial(_switch, swaps), self._device)

    def require_gain(self, swaps: Sequence[Swap]) -> None:
        try:
            wrong = agreement.disagreement(self._expected, self._output(), self._model)
        except Exception as error:
            raise NotAppliedError(f"With it, the model raised {error!r:.300}.") from None
        if wrong:
            raise NotAppliedError(f"With it, the whole model's {wrong}.")
        if (found := self.speedup(swaps)).verdict == "slower":
            raise NotAppliedError(f"With it, the whole model is slower: {found.ratio:.2f}x.")
