"""Turns what a process has seen into each class's cost, and drafts of its problems."""

import itertools
import os
import types
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from harness.capture.calls import SeenCall
from harness.capture.clock import Usage
from harness.capture.problem_files import ProblemFiles
from harness.capture.report import Cost, Draft, Request
from harness.capture.source import NotCapturableError
from harness.functions.calls import first_difference, settings_of
from harness.spec.captured import Captured
from harness.spec.problem import import_problem, problem_from_text

_numbers = itertools.count()


@dataclass
class Seen:
    """The calls of one class or function. One that can't be made again has the reason in its place."""

    device: str = "cpu"
    calls: dict[Any, tuple[SeenCall | str, Usage]] = field(default_factory=dict)


def costs_of(seen: dict[Any, Seen], request: Request) -> list[Cost]:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return [_cost_of(target, each, request) for target, each in seen.items()]


def _cost_of(target: Any, seen: Seen, request: Request) -> Cost:
    is_function = isinstance(target, types.FunctionType)
    calls = sorted(seen.calls.values(), key=lambda each: -each[1].seconds())
    names = {target.__name__, f"{target.__module__}.{target.__name__}"}
    count, seconds = sum(usage.count for _, usage in calls), sum(usage.seconds() for _, usage in calls)
    cost = Cost(
        target.__name__,
        target.__module__,
        count,
        seconds,
        seen.device,
        is_function or bool(names & {*request.modules}),
    )
    cost.obstacle = next((call for call, _ in calls if isinstance(call, str)), None)
    for group in _grouped([(call, usage) for call, usage in calls if isinstance(call, SeenCall)]):
        try:
            cost.drafts.append(_draft(target, group, Path(request.folder)))
        except Exception as error:
            is_worded = isinstance(error, NotCapturableError)
            cost.obstacle = cost.obstacle or (
                str(error) if is_worded else f"constructing it again raised {error!r:.200}"
            )
    return cost


def _grouped(calls: list[tuple[SeenCall, Usage]]) -> list[list[tuple[SeenCall, Usage]]]:
    """Return the cases of each problem, in their given order."""
    forms: list[SeenCall] = []
    for call in sorted((call for call, _ in calls), key=lambda each: -each.long_axis_count):
        if not any(map(call.in_form_of, forms)):
            forms.append(call)
    groups: dict[str, list[tuple[SeenCall, Usage]]] = defaultdict(list)
    for call, usage in calls:
        case = next(filter(None, map(call.in_form_of, forms)))
        groups[case.kind].append((case, usage))
    return list(groups.values())


def _draft(target: Any, group: list[tuple[SeenCall, Usage]], folder: Path) -> Draft:
    is_function, main = isinstance(target, types.FunctionType), group[0][0]
    files = ProblemFiles([call for call, _ in group], is_function)
    texts = {
        "model.py": files.model_text(),
        "problem.yaml": files.settings_text(
            [usage.count for _, usage in group], any(usage.has_backward for _, usage in group)
        ),
    }
    _require_same_module(texts["model.py"], main, folder)
    data = {name: str(folder / f"{os.getpid()}-{next(_numbers)}.pt") for name in files.data}
    for name, tensor in files.data.items():
        torch.save(tensor, data[name])
    kind = "function" if is_function else "module"
    captured = Captured(kind, target.__module__, target.__qualname__, tuple(main.arguments), main.autocast)  # type: ignore[arg-type]
    return Draft(captured, texts, data, len(group))


def _require_same_module(text: str, call: SeenCall, folder: Path) -> None:
    names = vars(import_problem(problem_from_text(text, folder / "model.py"), {}))
    with torch.device("meta"):
        settings = settings_of(names["Model"](*names["get_init_inputs"]()))
    if differing := first_difference(settings, call.construction.settings):
        raise NotCapturableError(f"the program changed its {differing} after constructing it")
