"""Takes rounds of timed calls. In a round, every model is called once on the same new inputs."""

import contextlib
import dataclasses
import functools
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import psutil

from harness.clients.model import CallResult, ModelClient
from harness.clients.worker import WorkerError
from harness.correctness.randomness import is_repeated
from harness.results.schema import EvaluationError
from harness.spec.policy import TimingPolicy
from harness.timing import statistics, stopping
from harness.timing.baselines import Baseline
from harness.timing.comparisons import TimedComparisons
from harness.timing.fresh_inputs import FreshInputs
from harness.timing.statistics import Sample
from harness.trials.conduct import require_clean_call
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance, Trial
from harness.worker.call import Call, Timed
from harness.worker.protocol import Checkpoint, Repeat
from harness.worker.tensors import ALIGNMENT, Inputs

_WARMUP_ROUNDS = 3
# After the tight loop, one round with a call this long is warm-up enough.
_WARMING_CALL_MS = 20.0
# A solution is called this often, within this time, to expose one that turns wrong after many calls.
_MIN_WARMUP_CALLS, _MAX_WARMUP_MS = 128, 1000.0
# A cold host adds about 0.1 ms, which matters only to short calls.
_MAX_REHEARSALS, _MAX_REHEARSED_MS, _MAX_REHEARSED_BACKWARD_MS = 3, 5.0, 20.0
# Rehearsing takes another copy of the inputs for each side. Those may take this share of the free memory.
_STAGED_SHARE = 0.4
# All of the first rounds are compared, since a timing may have no more. After those, this share is.
_COMPARED_SHARE = 0.15
# Comparing outputs larger than this would take much of the time budget, so only the very first rounds are.
_MAX_QUICKLY_COMPARED_BYTES = 16 << 20
# The GPU's clock varies little, so it gets this share of the budget, and fewer rounds.
_DEVICE_BUDGET_SHARE, _MIN_DEVICE_ROUNDS, _MAX_DEVICE_ROUNDS = 0.25, 3, 30
# On a shared device every other judge waits for a timing, so it gets this share of the budget.
_SHARED_BUDGET_SHARE = 0.125
# A head start this long hides any launches that are worth tuning a kernel behind.
_MAX_HEAD_START_MS = 20.0
# A virtual machine's core often stalls for this long in the middle of a call.
_HOST_DELAY_MS = 0.3
# A side makes this many calls in a row. With more, a drift of the machine would fall on one side alone.
_BURST_CALLS = 5
# That is done only if they take this long and this much memory at most. Longer calls gain little from it.
_MAX_BURST_MS, _MAX_BURST_BYTES = 5.0, 256 << 20
# Enough inputs for most timings are drawn beforehand, if they fit in that memory too.
_ROUNDS_DRAWN_AHEAD = 55

REFERENCE, SOLUTION = "the reference", "the solution"
# By the name of a side or of a baseline.
Samples = dict[str, list[Sample]]


@dataclasses.dataclass
class _Side:
    name: str
    client: ModelClient
    gradients: Mapping[str, str]
    baseline: Baseline | None = None
    rehearsals: int = 0

    def guarded(self) -> contextlib.AbstractContextManager[None]:
        return self.baseline.dropped_on_failure() if self.baseline else contextlib.nullcontext()


class Sampler:
    def __init__(self, pair: ModelPair, instance: Instance, baselines: Sequence[Baseline]) -> None:
        self._pair, self.instance = pair, instance
        self._reference, self._is_backward = pair.reference.client, instance.workload.phase == "backward"
        gradients = instance.gradient_paths()
        self._all_sides = [
            _Side(REFERENCE, self._reference, gradients[0]),
            _Side(SOLUTION, pair.solution, gradients[1]),
            *(_Side(each.name, each.client, each.gradients, each) for each in baselines),
        ]
        self._draw: Callable[[], Inputs] = functools.partial(pair.draw, instance)
        self._random = random.Random(pair.seeds.next("rounds"))
        self._rounds = self.input_bytes = 0
        self._can_repeat = self._is_warm = self._can_burst = False
        self._fresh: FreshInputs | None = None
        self._comparisons = TimedComparisons(pair)

    @property
    def _sides(self) -> list[_Side]:
        return [side for side in self._all_sides if not (side.baseline and side.baseline.has_failed)]

    @property
    def clients(self) -> list[ModelClient]:
        return [side.client for side in self._sides]

    def sample(self) -> tuple[Samples, Samples]:
        """Return the samples of whole calls, and those by the device's own clock if it has one."""
        try:
            return self._sample()
        except EvaluationError as error:
            # A wrong answer says more than a clock's fault that came after it.
            if not isinstance(error, WorkerError):
                self.compare_remaining()
            raise

    def compare_remaining(self) -> None:
        """Compare the outputs that were put aside during `sample`. That needs no device to itself."""
        self._comparisons.finish()

    def _sample(self) -> tuple[Samples, Samples]:
        policy = self._pair.policy.timing
        if self._pair.reference.session.shares_device:
            policy = dataclasses.replace(policy, budget_seconds=policy.budget_seconds * _SHARED_BUDGET_SHARE)
        self._draw = (self._fresh or FreshInputs(self._pair, self.instance)).draw
        with _one_at_a_time(self.clients, pin=not self._pair.target.runs_on_host):
            latest = self._take_warmup_rounds()
            self._can_burst &= _BURST_CALLS * max(each.ms for each in latest) <= _MAX_BURST_MS
            if not self._pair.target.has_own_clock:
                return self._take_rounds(policy), {}
            brief = dataclasses.replace(
                policy,
                budget_seconds=policy.budget_seconds * _DEVICE_BUDGET_SHARE,
                min_rounds=min(policy.min_rounds, _MIN_DEVICE_ROUNDS),
                max_rounds=min(policy.max_rounds, _MAX_DEVICE_ROUNDS),
            )
            # All sides get the same head start, which the judge's clock then sees in each alike.
            head_start_ms = min(max(each.ms for each in latest) + _HOST_DELAY_MS, _MAX_HEAD_START_MS)
            on_device = self._take_rounds(policy if policy.clock == "device" else brief, head_start_ms)
            return self._take_rounds(policy, on_device=on_device), on_device

    def _take_rounds(
        self, policy: TimingPolicy, head_start_ms: float = 0, on_device: Samples | None = None
    ) -> Samples:
        """`on_device` are the samples by the device's clock, which show how much of a call is the host's."""
        earliest = stopping.BY_DEVICE if head_start_ms else stopping.BY_CALL
        is_quick = self.instance.output_bytes <= _MAX_QUICKLY_COMPARED_BYTES
        compared_rounds = earliest.rounds if is_quick else stopping.FEWEST_ROUNDS
        samples: Samples = {side.name: [] for side in self._sides}
        reference, solution, empty = samples[REFERENCE], samples[SOLUTION], list[Sample]()
        deadline, done = time.monotonic() + policy.budget_seconds, False
        while not done:
            count = _BURST_CALLS if self._can_burst and not empty else 1
            trials, latest = self._rounds_of(
                min(count, max(1, policy.max_rounds - len(reference))), head_start_ms
            )
            for name, taken in latest.items():
                samples[name] += taken
            times = [each.ms for each in reference], [each.ms for each in solution]
            host_share = _host_share(samples, on_device) if on_device else float(not head_start_ms)
            is_late = time.monotonic() > deadline
            done = bool(empty) or stopping.has_enough(policy, *times, is_late, host_share, earliest)
            for number, trial in enumerate(trials, len(reference) - len(trials) + 1):
                is_last = done and trial.is_latest
                if is_last or number <= compared_rounds or self._random.random() < _COMPARED_SHARE:
                    self._comparisons.add(trial, self._rounds - len(reference) + number)
            rehearsals = self._all_sides[1].rehearsals
            if done and not statistics.clock_check(reference, solution, empty, rehearsals):
                call = dataclasses.replace(
                    trial.call, skips_forward=True, backward=False, timed=Timed(rehearsals, head_start_ms)
                ).reporting(gradients={})
                empty += _samples_of(_run(self._pair.solution, [(call, trial.inputs)]), 0)
                done = False
        return {side.name: samples[side.name] for side in self._sides}

    def _take_warmup_rounds(self) -> list[Sample]:
        """Return the samples of the last one."""
        warm_at = time.monotonic() + self._pair.policy.timing.warmup_seconds * (not self._is_warm)
        if self._can_repeat:
            # A check may have constructed the models again since.
            self._reference.worker.ask(Checkpoint(self.instance.name))
            latest = self._round()[1]
            can_rehearse = self._can_rehearse()
            for side in self._sides:
                side.rehearsals = self._rehearsals_for(side, latest) if can_rehearse else 0
            if self._is_warm and max(each.ms for each in latest.values()) > _WARMING_CALL_MS:
                return list(latest.values())
        while True:
            latest = self._round()[1]
            if self._rounds >= _WARMUP_ROUNDS and time.monotonic() >= warm_at:
                return list(latest.values())

    def warm_up(self) -> None:
        """Call each model in a tight loop, if calls can be repeated on the same inputs. No time is kept."""
        # Until the first round has shown otherwise, each round needs a checkpoint of its own.
        self.instance.is_stateful = True
        first, _ = self._round()
        self.input_bytes = sum(each.nbytes for each in first.inputs.tensors)
        works_in_place = bool(self._reference.changed_inputs(first.inputs))
        self.instance.is_stateful = self._depends_on_history(first)
        if self._pair.memory.is_tight():
            self._pair.reference.drop_copy()
        self._can_repeat = not (works_in_place or self.instance.is_stateful)
        if self._is_backward or not self._can_repeat:
            return
        # A shared device is kept warm by the other judges, who would only wait for this loop.
        seconds = self._pair.policy.timing.warmup_seconds * (not self._pair.reference.session.shares_device)
        for side in self._sides:
            is_tested = side.name == SOLUTION and "replay" in self._pair.policy.checks
            with side.guarded():
                call = side.client.prepare(first.call, first.inputs)
                side.client.worker.post(Repeat(call, seconds, _MIN_WARMUP_CALLS * is_tested, _MAX_WARMUP_MS))
                # On a GPU they take turns by themselves. On the host they would fight over its cores.
                if self._pair.target.runs_on_host:
                    side.client.worker.wait()
        for side in self._sides:
            with side.guarded():
                side.client.worker.wait()
        self._is_warm = True
        self._prepare_bursts(first.expected)

    def _prepare_bursts(self, expected: CallResult) -> None:
        # In another order, the same outputs need other padding.
        output_bytes = expected.report.outputs.size + ALIGNMENT * len(expected.outputs)
        is_small = _BURST_CALLS * (self.input_bytes + output_bytes) <= _MAX_BURST_BYTES
        # A set's check may allow larger outputs than the reference's.
        self._can_burst = is_small and self._can_rehearse() and not self.instance.inputs.check_outputs
        if self._can_burst:
            for side in self._sides:
                with side.guarded():
                    side.client.reserve_burst(_BURST_CALLS, output_bytes)
            self._fresh = FreshInputs(self._pair, self.instance)
            self._fresh.draw_ahead(min(_ROUNDS_DRAWN_AHEAD, _MAX_BURST_BYTES // max(1, self.input_bytes)))

    def _can_rehearse(self) -> bool:
        target = self._pair.target
        if target.runs_on_host:
            return False
        free_bytes = (target.memory_bytes() or 0) * (1 - target.memory_in_use())
        return len(self._sides) * self.input_bytes <= _STAGED_SHARE * free_bytes

    def _rehearsals_for(self, side: _Side, latest: Mapping[str, Sample]) -> int:
        """Go by a side's own time, so that a fast solution isn't left cold by a slow reference."""
        affordable = _MAX_REHEARSED_MS / max(latest[side.name].ms, 1e-3)
        if self._is_backward:
            # Its rehearsals need untimed work, which the judge's clock must see on every side alike.
            longest_ms = max(each.ms + each.forward_ms for each in latest.values())
            affordable = _MAX_REHEARSED_BACKWARD_MS / max(longest_ms, 1e-3)
        return min(_MAX_REHEARSALS, int(affordable))

    def _round(self) -> tuple[Trial, dict[str, Sample]]:
        trials, samples = self._rounds_of(1)
        return trials[0], {name: taken[0] for name, taken in samples.items()}

    def _rounds_of(self, count: int, head_start_ms: float = 0) -> tuple[list[Trial], Samples]:
        """Take several rounds with one request to each side, or one round if they can't be taken so."""
        drawn = [self._draw() for _ in range(count)]
        if count > 1 and not all(client.can_stage(each) for client in self.clients for each in drawn):
            self._can_burst = False
            return self._rounds_of(1, head_start_ms)
        plain = [self._pair.new_call(self.instance, timed=Timed(0, head_start_ms)) for _ in drawn]
        # Rehearsals aren't compared. With a fixed number, a fault in every other call could hide in them.
        further = self._random.randint(0, 1)
        calls = {side.name: self._calls_for(side, plain, further) for side in self._sides}
        if self.instance.is_stateful:
            self._reference.worker.ask(Checkpoint(self.instance.name))
        results = {}
        for side in self._random.sample(self._sides, len(self._sides)):
            with side.guarded():
                results[side.name] = _run(side.client, list(zip(calls[side.name], drawn, strict=True)))
        self._rounds += count
        for each in results[SOLUTION]:
            require_clean_call(each.report)
        if not results[REFERENCE][-1].report.outputs.copied:
            # The outputs' size depends on the inputs' values.
            self._can_burst = False
            return self._rounds_of(1, head_start_ms)
        rows = zip(drawn, calls[REFERENCE], results[REFERENCE], results[SOLUTION], strict=True)
        trials = [Trial(self.instance, *row, self._draw, is_latest=row[0] is drawn[-1]) for row in rows]
        return trials, {name: _samples_of(each, calls[name][0].rehearsals) for name, each in results.items()}

    def _calls_for(self, side: _Side, plain: Sequence[Call], further_rehearsals: int) -> list[Call]:
        """Only the first is rehearsed, since each warms the host up for the next."""
        first, *later = (
            each.reporting(gradients=side.gradients if self._is_backward else {}) for each in plain
        )
        assert first.timed
        timed = dataclasses.replace(
            first.timed, rehearsals=side.rehearsals and side.rehearsals + further_rehearsals
        )
        return [dataclasses.replace(first, timed=timed), *later]

    def _depends_on_history(self, trial: Trial) -> bool:
        """Return whether the same call gives another answer the second time.

        If it doesn't, one checkpoint serves the float64 copies of every round.
        """
        self._comparisons.add(trial, self._rounds)
        self._reference.worker.ask(Checkpoint(trial.call.instance))
        again = self._pair.reference.run_copy(trial.call, trial.inputs)
        return again is None or not is_repeated(again.tensors, trial.expected.tensors)


def _host_share(calls: Samples, on_device: Samples) -> float:
    whole, hidden = (
        [statistics.median([each.ms for each in samples[name]]) for name in (REFERENCE, SOLUTION)]
        for samples in (calls, on_device)
    )
    return statistics.largest_host_share(zip(whole, hidden, strict=True))


def _run(client: ModelClient, calls: Sequence[tuple[Call, Inputs]]) -> list[CallResult]:
    (call, inputs), *later = calls
    is_staged = later or (call.rehearsals and client.can_stage(inputs))
    return client.run_burst(calls) if is_staged else client.run_all(calls)


def _samples_of(results: Sequence[CallResult], rehearsals: int) -> list[Sample]:
    """The calls of one request get equal shares of the time that none of them reported."""
    reports = [each.report for each in results]
    reported_ms = sum(each.ms + each.forward_ms * (1 + rehearsals) for each in reports)
    share_ms = (results[0].wall_ms - reported_ms) / len(reports)
    return [Sample(each.ms, each.leftover_ms, each.ms + share_ms, each.forward_ms) for each in reports]


@contextlib.contextmanager
def _one_at_a_time(clients: Sequence[ModelClient], pin: bool) -> Iterator[None]:
    """Stop every worker between its calls, so that none can slow another or read its inputs early.

    With `pin`, all run on the same core, because the host's share of a GPU call depends on its core.
    """
    allowed = os.sched_getaffinity(0)
    cores = {random.choice(sorted(allowed - {psutil.Process().cpu_num()} or allowed))} if pin else allowed
    with contextlib.ExitStack() as stack:
        for client in clients:
            client.worker.child.set_affinity(cores)
            stack.callback(client.worker.child.set_affinity, allowed)
            stack.enter_context(client.worker.stopped_when_idle())
        yield
