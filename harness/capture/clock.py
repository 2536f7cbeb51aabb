"""Measures the time that a call spends in its own code. On a GPU it waits for nothing."""

import statistics
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

# The time of further calls is taken to be the median of these.
_MAX_SAMPLES = 64


class Stopwatch:
    def __init__(self, is_on_gpu: bool) -> None:
        self._is_on_gpu = is_on_gpu
        self._spans: list[list[Any]] = []

    def _now(self) -> Any:
        if not self._is_on_gpu:
            return time.perf_counter()
        (event := torch.cuda.Event(enable_timing=True)).record()
        return event

    def start(self, *_: object) -> None:
        self._spans.append([self._now()])

    def stop(self, *_: object) -> None:
        self._spans[-1].append(self._now())

    @property
    def has_run(self) -> bool:
        return bool(self._spans)

    def seconds(self) -> float:
        spans = (each for each in self._spans if len(each) == 2)
        return sum(start.elapsed_time(end) / 1e3 if self._is_on_gpu else end - start for start, end in spans)


class Usage:
    """How often one kind of call was made, and how long some of those took."""

    def __init__(self) -> None:
        self.count = 0
        self._samples: list[tuple[Stopwatch, Stopwatch]] = []

    def new_call(self, is_on_gpu: bool) -> tuple[Stopwatch, Stopwatch]:
        """Return the stopwatches of its forward and its backward pass."""
        self.count += 1
        pair = Stopwatch(is_on_gpu), Stopwatch(is_on_gpu)
        self._samples += [pair] * (len(self._samples) < _MAX_SAMPLES)
        return pair

    @property
    def has_backward(self) -> bool:
        return any(backward.has_run for _, backward in self._samples)

    def seconds(self) -> float:
        """A median leaves out what a first call spends on loading and tuning."""
        return self.count * statistics.median_low(
            sum(each.seconds() for each in pair) for pair in self._samples
        )


def time_backward(output: Any, first_node: int, stopwatch: Stopwatch) -> None:
    """Time the nodes of autograd's graph that a call has made, and that no call inside it has claimed."""
    pending, seen = list(_nodes(pytree.tree_leaves(output))), set()
    while pending:
        node = pending.pop()
        if node is None or node in seen or hasattr(node, "variable") or node._sequence_nr() < first_node:
            continue
        seen.add(node)
        pending += [each for each, _ in node.next_functions]
        if node.metadata.setdefault(__name__, stopwatch) is stopwatch:
            node.register_prehook(stopwatch.start)
            node.register_hook(stopwatch.stop)


def _nodes(values: Iterable[Any]) -> Iterable[Any]:
    return (each.grad_fn for each in values if isinstance(each, torch.Tensor))
