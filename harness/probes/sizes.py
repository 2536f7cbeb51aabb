"""Finds the sizes of a problem that another call could change."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.results.schema import EvaluationError
from harness.spec.constants import literal_sizes
from harness.spec.job import Workload
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.trials.values import structured_dims
from harness.worker.tensors import Inputs

# The value of each size, by name.
Shape = Mapping[str, int]

# What sizes are set to while their effects are observed.
_OBSERVED = 8
# A smaller number that only the constructor gets is a kernel's width or a count of layers, most likely.
_MIN_CONSTRUCTOR_SIZE = 16
_MAX_SIZES = 8


@dataclass(frozen=True)
class Size:
    name: str
    # As the problem declares it. The verdict may have used a smaller one.
    declared: int
    # Each input's number and dimension that grows with it.
    axes: tuple[tuple[int, int], ...]
    is_constructors: bool = False
    # The problem's limits.
    step: int = 1
    most: float = math.inf

    def allows(self, value: int) -> bool:
        return value % self.step == 0 and value <= self.most


class Sizes:
    """The free sizes, outermost first. This base class changes the dimensions of inputs that are drawn."""

    def __init__(self, items: Sequence[Size], start: Shape, seen_at: Shape, seen: Inputs) -> None:
        """`start` is the verdict's shape, and `seen` are inputs of the shape `seen_at`."""
        self.items = sorted(items, key=_outermost_first)[:_MAX_SIZES]
        self.start = {each.name: start[each.name] for each in self.items}
        self._seen_at, self._seen = seen_at, [tuple(each.shape) for each in seen.tensors]

    def elements(self, shape: Shape) -> float:
        """Estimate the inputs' elements. A size that only the constructor gets counts where it has grown."""
        counts = [float(math.prod(each)) for each in self._seen]
        for size in self.items:
            for number, _ in size.axes:
                counts[number] *= shape[size.name] / self._seen_at[size.name]
        hidden = (max(1, shape[each.name] / self.start[each.name]) for each in self.items if not each.axes)
        return max(counts, default=0) * math.prod(hidden)

    def constants(self, shape: Shape) -> dict[str, Any]:
        """Return the constants to change for `get_inputs` and `get_init_inputs`."""
        return {}

    def lengths(self, shape: Shape) -> dict[int, int]:
        """Return what each length of a drawn input's dimension must become."""
        return {each.declared: shape[each.name] for each in self.items}

    def spelled(self, name: str) -> str:
        number, dim = next(each.axes[0] for each in self.items if each.name == name)
        return f"inputs[{number}].shape[{dim}]"


class _ConstantSizes(Sizes):
    """Changes the problem's constants. An element of a tuple is named like `shape[0]`."""

    def __init__(self, values: Mapping[str, Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._values = values

    def constants(self, shape: Shape) -> dict[str, Any]:
        changed = _with_numbers(self._values, shape)
        return {name: value for name, value in changed.items() if value != self._values[name]}

    def lengths(self, shape: Shape) -> dict[int, int]:
        return {}

    def spelled(self, name: str) -> str:
        return name


def yaml_name(name: str) -> str:
    """Return a size's name as problem.yaml must spell it."""
    return f'"{name}"' if "[" in name else name


def _outermost_first(size: Size) -> tuple[bool, float, int]:
    number, dim = min(size.axes, default=(0, 0))
    return not size.axes, dim, number


def _numbers(values: Mapping[str, Any]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, value in values.items():
        found |= {name: value} if isinstance(value, int) else {f"{name}[{n}]": v for n, v in enumerate(value)}
    return found


def _with_numbers(values: Mapping[str, Any], numbers: Shape) -> dict[str, Any]:
    return {
        name: numbers.get(name, value)
        if isinstance(value, int)
        else type(value)(numbers.get(f"{name}[{n}]", each) for n, each in enumerate(value))
        for name, value in values.items()
    }


def free_sizes(pair: ModelPair, main: Instance) -> Sizes:
    # A set's problem lists every shape that it has.
    if not pair.problem.rules:
        with contextlib.suppress(EvaluationError, torch.OutOfMemoryError):
            return _of_constants(pair, main) or _of_examples(pair, pair.draw(main))
    return Sizes([], {}, {}, Inputs((), []))


def _limited(pair: ModelPair, sizes: Sequence[Size]) -> list[Size]:
    limits, free = pair.problem.limits, []
    for size in sizes:
        names = size.name, size.name.partition("[")[0]
        if set(limits.fixed).isdisjoint(names):
            step = math.lcm(*(limits.multiple_of.get(each, 1) for each in names))
            most = min(limits.at_most.get(each, math.inf) for each in names)
            free.append(replace(size, step=step, most=most))
    return free


def _of_constants(pair: ModelPair, main: Instance) -> Sizes | None:
    """Draw small inputs, with each constant doubled in turn, and see which dimensions follow."""
    values = literal_sizes(pair.problem, main.workload.constants)
    declared = _numbers(literal_sizes(pair.problem, pair.job.options.timed_workload(pair.problem).constants))
    start = _numbers(values)
    small = {name: min(value, _OBSERVED) for name, value in start.items() if value > 0}

    def observe(numbers: Shape) -> tuple[Inputs, str]:
        sizes = _with_numbers(values, numbers)
        source = pair.reference.input_source(
            Workload(main.workload.case, main.workload.constants, sizes=sizes)
        )
        return source.draw(0), source.init_inputs_text()

    try:
        seen, arguments = observe(small)
    except EvaluationError:
        return None
    sizes = []
    for name in small:
        with contextlib.suppress(EvaluationError, ValueError):
            grown, grown_arguments = observe({**small, name: 2 * small[name]})
            axes = tuple(
                (number, dim)
                for number, tensors in enumerate(zip(seen.tensors, grown.tensors, strict=True))
                for dim, (old, new) in enumerate(zip(*(each.shape for each in tensors), strict=True))
                if new > old
            )
            is_constructors = grown_arguments != arguments
            if axes or (is_constructors and declared[name] >= _MIN_CONSTRUCTOR_SIZE):
                sizes.append(Size(name, declared[name], axes, is_constructors))
    if not any(each.axes for each in sizes):
        return None
    free = _limited(pair, sizes)
    # A size that stays as it is must count at its true value.
    kept = {each.name: start[each.name] for each in sizes if each.name not in [one.name for one in free]}
    seen = observe({**small, **kept})[0] if kept else seen
    return _ConstantSizes(values, free, start, small, seen)


def _of_examples(pair: ModelPair, inputs: Inputs) -> Sizes:
    """Dimensions of one length change together. A size is named by that length."""
    axes: dict[int, list[tuple[int, int]]] = {}
    for number, tensor in enumerate(inputs.tensors):
        for dim, length in enumerate(tensor.shape):
            axes.setdefault(length, []).append((number, dim))
    # A length that an argument repeats, or that a table of offsets describes, can't change alone.
    tied = {0, 1, *(each for each in pytree.tree_leaves(inputs.arguments) if type(each) is int)}
    for number, tensor in enumerate(inputs.tensors):
        is_fixed = number in pair.problem.fixed_inputs
        tied |= {tensor.shape[dim] for dim in (range(tensor.dim()) if is_fixed else structured_dims(tensor))}
    for tensor in filter(_holds_offsets, inputs.tensors):
        tied |= {len(tensor), len(tensor) - 1, int(tensor[-1])}
    sizes = [Size(str(length), length, tuple(axes[length])) for length in axes.keys() - tied]
    start = {each.name: each.declared for each in sizes}
    return Sizes(_limited(pair, sizes), start, start, inputs)


def _holds_offsets(tensor: torch.Tensor) -> bool:
    is_vector = tensor.dtype in (torch.int32, torch.int64) and tensor.dim() == 1 and len(tensor) > 1
    return is_vector and bool((tensor.diff() >= 0).all())
