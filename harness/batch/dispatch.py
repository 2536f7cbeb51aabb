"""Keeps every builder and every device at work, with only a few tasks in hand at a time."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from harness.batch.plan import Task
from harness.result import Result, Stop
from harness.stations.job import Job

# For each builder and device, how many tasks are in hand.
_TASKS_AHEAD = 3
# A task that has been on this many nodes as they were lost may be the cause.
_MOST_LOSSES = 3
_POLL_SECONDS = 1.0


class Lost(Exception):
    """The node went, which says nothing of the task."""


class Node(Protocol):
    builders: int
    judges: int

    def build(self, job: Job) -> Any:
        """Gives what any node's `judge` takes."""

    def judge(self, job: Job, built: Any) -> Result: ...


@dataclass(eq=False)
class _Item:
    task: Task
    built: Any = None
    losses: int = 0

    @property
    def problem(self) -> str:
        return self.task.job.problem.hash


class Dispatcher:
    def __init__(self, finish: Callable[[Task, Result], None]) -> None:
        self._finish = finish
        self._changed = threading.Condition()
        self._queues: dict[str, list[_Item]] = {"build": [], "judge": []}
        self._lanes: Counter[str] = Counter()
        # By thread, the problem that each judge had last.
        self._judged_by: dict[int, str] = {}
        self._in_hand = 0
        self._failure: BaseException | None = None
        self._ended = False

    def run(self, tasks: Iterator[Task], new_nodes: Callable[[int], list[Node]]) -> None:
        """`new_nodes` is told how many devices are at work. It isn't called unless there is a task."""
        task = next(tasks, None)
        try:
            while task or self._in_hand:
                for node in new_nodes(self._lanes["judge"]):
                    self._open_lanes(node)
                while task and self._has_room():
                    with self._changed:
                        self._in_hand += 1
                        self._queues["build"].append(_Item(task))
                        self._changed.notify_all()
                    task = next(tasks, None)
                self._wait(bool(task))
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._in_hand < _TASKS_AHEAD * self._lanes.total()

    def _wait(self, has_more: bool) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._failure or (self._has_room() if has_more else not self._in_hand), _POLL_SECONDS
            )
        if self._failure:
            raise self._failure

    def _open_lanes(self, node: Node) -> None:
        for kind in ["build"] * node.builders + ["judge"] * node.judges:
            with self._changed:
                self._lanes[kind] += 1
            threading.Thread(target=self._lane, args=(node, kind), daemon=True).start()

    def _lane(self, node: Node, kind: str) -> None:
        try:
            while item := self._take(kind):
                try:
                    self._work(node, kind, item)
                except Lost:
                    return self._retry(kind, item)
        except BaseException as error:
            self._failure = error
        finally:
            with self._changed:
                self._lanes[kind] -= 1
                self._judged_by.pop(threading.get_ident(), None)
                self._changed.notify_all()

    def _take(self, kind: str) -> _Item | None:
        """A judge builds for itself where no builder is left."""
        with self._changed:
            while not self._ended:
                if queue := self._queues[kind] or (not self._lanes["build"] and self._queues["build"]):
                    queue.remove(item := self._next_to_judge(queue) if kind == "judge" else queue[0])
                    return item
                self._changed.wait()
        return None

    def _next_to_judge(self, queue: list[_Item]) -> _Item:
        """A judge keeps to one problem, and then takes one that no other has: each keeps a reference."""
        lane = threading.get_ident()
        own, taken = self._judged_by.get(lane), set(self._judged_by.values())
        item = min(queue, key=lambda each: (each.problem != own, each.problem in taken))
        self._judged_by[lane] = item.problem
        return item

    def _work(self, node: Node, kind: str, item: _Item) -> None:
        if kind == "judge":
            self._conclude(item, node.judge(item.task.job, item.built))
        else:
            item.built = node.build(item.task.job)
            self._queue("judge", item)

    def _retry(self, kind: str, item: _Item) -> None:
        item.losses += 1
        if item.losses < _MOST_LOSSES:
            self._queue(kind, item)
        else:
            message = f"{item.losses} nodes were lost while they had this solution. Run the batch again."
            self._conclude(item, item.task.job.stopped(Stop("harness_error", "node_lost", message)))

    def _queue(self, kind: str, item: _Item) -> None:
        with self._changed:
            self._queues[kind].append(item)
            self._changed.notify_all()

    def _conclude(self, item: _Item, result: Result) -> None:
        if not self._ended:
            self._finish(item.task, result)
        with self._changed:
            self._in_hand -= 1
            self._changed.notify_all()
