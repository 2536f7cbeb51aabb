"""Rounds of timed calls: every side once in each, in random order, on the same new inputs."""

import contextlib
import dataclasses
import os
import random
import time
from collections.abc import Iterator, Sequence

import psutil

from harness.checks.bench import Bench, Instance, Trial
from harness.checks.error import Difference
from harness.checks.tolerance import floor_for
from harness.checks.trials import check_conduct, require
from harness.timing import honesty, statistics
from harness.timing.feed import Feed
from harness.worker.protocol import Shadow
from harness.worker.side import Reply, Side

_WARMUP_ROUNDS = 3
# On a busy machine the warm-up's time alone would allow only a few calls.
_AGEING_CALLS, _AGEING_SECONDS = 128, 1.0
# A cold host adds about 0.1 ms, which matters only to short calls.
_MOST_REHEARSALS, _REHEARSED_MS, _STAGED_BYTES = 3, 5.0, 1 << 30
# The interval of fewer rounds can be tight by chance.
_EARLIEST_STOP = 50
# Every one of the first rounds is compared, since a slow problem has no more; after those, this share.
_COMPARED_ROUNDS, _COMPARED_SHARE = 6, 0.15


class Sampler:
    def __init__(self, bench: Bench, instance: Instance, rivals: Sequence[Side]) -> None:
        self._bench, self._instance = bench, instance
        self._sides = [bench.reference, bench.solution, *rivals]
        self._feed = Feed(bench, instance)
        self._random = random.Random(bench.seed("rounds"))
        self._rounds = self._rehearsals = 0
        self._has_memory = True

    def sample(self) -> list[list[Reply]]:
        """The replies of the reference, the solution and each rival."""
        policy = self._bench.policy.timing
        is_warm = self._warm_up_quickly()
        replies: list[list[Reply]] = [[] for _ in self._sides]
        empty: list[Reply] = []
        with _undisturbed(self._sides, pin=self._bench.device.type == "cuda"):
            warm = time.monotonic() + policy.warmup_seconds * (not is_warm)
            while self._rounds < _WARMUP_ROUNDS or time.monotonic() < warm:
                self._round()
            deadline, done = time.monotonic() + policy.budget_seconds, False
            while not done:
                trial, answers = self._round()
                for kept, answer in zip(replies, answers, strict=True):
                    kept.append(dataclasses.replace(answer, entries={}))
                count = len(replies[0])
                done = (
                    bool(empty)
                    or count >= policy.max_rounds
                    or (
                        count >= policy.min_rounds
                        and (time.monotonic() > deadline or self._is_tight(replies))
                    )
                )
                if done or count <= _COMPARED_ROUNDS or self._random.random() < _COMPARED_SHARE:
                    self._require(trial)
                if done and not honesty.is_settled(replies[0], replies[1], empty, self._rehearsals):
                    empty.append(self._empty_call(trial))
                    done = False
        return replies

    def _warm_up_quickly(self) -> bool:
        """False where a call can't be repeated on the same inputs."""
        first, _ = self._round()
        works_in_place = bool(self._bench.reference.changed_inputs(first.inputs))
        self._has_memory = self._depends_on_history(first)
        if self._bench.is_crowded():
            self._bench.drop_shadow()
        if works_in_place or self._has_memory:
            return False
        self._age(first)
        self._rehearsals = self._rehearsals_for(self._round()[0])
        return True

    def _age(self, trial: Trial) -> None:
        """Warms up in a tight loop, after which a solution that turns wrong with many calls has done so."""
        seconds = self._bench.policy.timing.warmup_seconds
        for side in self._sides:
            ages = side is self._bench.solution and "replay" in self._bench.policy.checks
            side.worker.ask(
                "repeat",
                call=side.prepare(trial.call, trial.inputs),
                seconds=seconds,
                least_calls=_AGEING_CALLS * ages,
                most_seconds=max(seconds, _AGEING_SECONDS),
            )

    def _rehearsals_for(self, trial: Trial) -> int:
        if (
            self._bench.device.type != "cuda"
            or sum(tensor.nbytes for tensor in trial.inputs.tensors) > _STAGED_BYTES
        ):
            return 0
        return min(_MOST_REHEARSALS, int(_REHEARSED_MS / max(trial.expected.ms, trial.actual.ms, 1e-3)))

    def _empty_call(self, trial: Trial) -> Reply:
        side, call = self._bench.solution, dataclasses.replace(trial.call, skips_forward=True, rehearsals=0)
        return side.call(side.prepare(call, trial.inputs))

    def _is_tight(self, replies: list[list[Reply]]) -> bool:
        if len(replies[0]) < _EARLIEST_STOP or len(replies[0]) % 10:
            return False
        ours, theirs = ([reply.ms for reply in side] for side in replies[:2])
        return sum(statistics.sampling_error(ours, theirs)) <= self._bench.policy.timing.target_width

    def _round(self) -> tuple[Trial, list[Reply]]:
        bench = self._bench
        # Rehearsals aren't compared. With a fixed number, a fault in every other call could hide in them.
        rehearsals = self._rehearsals and self._rehearsals + self._random.randint(0, 1)
        inputs, call = self._feed.next(), bench.new_call(self._instance, timed=True, rehearsals=rehearsals)
        if self._has_memory:
            bench.reference.worker.ask("checkpoint", instance=call.instance)
        replies = {}
        for side in self._random.sample(self._sides, len(self._sides)):
            replies[side] = side.call(side.prepare(call, inputs))
        self._rounds += 1
        check_conduct(replies[bench.solution])
        trial = Trial(
            self._instance, inputs, call, replies[bench.reference], replies[bench.solution], self._feed.next
        )
        return trial, [replies[side] for side in self._sides]

    def _depends_on_history(self, trial: Trial) -> bool:
        """If not, one checkpoint serves every round's float64 copy."""
        bench = self._bench
        self._require(trial)
        bench.reference.worker.ask("checkpoint", instance=trial.call.instance)
        again = bench.shadow(trial.call, trial.inputs, Shadow())
        return again is None or not all(
            tensor.shape == trial.expected.tensors[path].shape
            and floor_for("fp32", []).admits(Difference(tensor, trial.expected.tensors[path]).measure())
            for path, tensor in again.tensors.items()
        )

    def _require(self, trial: Trial) -> None:
        if self._bench.uses_allclose:
            return
        require(
            self._bench,
            trial,
            "late_mismatch",
            f"The solution passed the checks, then was wrong in round {self._rounds} of timing.",
        )


@contextlib.contextmanager
def _undisturbed(sides: Sequence[Side], pin: bool) -> Iterator[None]:
    """Stops every worker between its calls, so that none can slow another or get at its inputs early.

    On a GPU the host's share of a call depends on its core, so all take turns on the same one.
    """
    allowed = os.sched_getaffinity(0)
    core = {random.choice(sorted(allowed - {psutil.Process().cpu_num()} or allowed))} if pin else allowed
    with contextlib.ExitStack() as stack:
        for side in sides:
            side.worker.child.move_to(core)
            stack.callback(side.worker.child.move_to, allowed)
            stack.enter_context(side.worker.paused_when_idle())
        yield
