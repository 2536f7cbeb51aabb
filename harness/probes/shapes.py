"""Probes of other sizes: awkward ones, none, very many, and one after another."""

import math
from collections.abc import Iterator
from dataclasses import replace

from harness.probes.attempt import Attempt, Outcome, ProbeCall, SkippedError
from harness.probes.prober import Prober
from harness.probes.sizes import Shape, Size
from harness.probes.tiled import TiledProbe, can_tile
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials.conduct import require_clean_call
from harness.worker.call import Arrangement, Call
from harness.worker.protocol import InspectOutputs
from harness.worker.tensors import Inputs

# Each size gets its own, so that mixing two up shows.
_PRIMES = (3, 7, 13, 11, 5, 17, 19, 23)
# A solution that refuses an odd size may take an even one that is still too awkward for it.
_FACTORS = (1, 2, 4, 8, 16, 32, 64, 128)
_MAX_THREADS = 1024
_WORK_PER_ELEMENT = 64
# A grid's second and third dimensions end at 65,535.
_MAX_GRID, _MANY = 65_535, 65_539
_QUICKLY_DRAWN, _MAX_DRAWN = 1 << 19, 1 << 23
# The reference is first called at a sixteenth of that, and may then take this long and return this much.
_TRIAL_SHARE, _MAX_TRIAL_MS, _MAX_TRIAL_BYTES = 16, 30, 16 << 20


class ShapeProbes:
    """Each size that is right when small stays small, so later probes are cheap and their products odd."""

    def __init__(self, prober: Prober) -> None:
        self._prober, self._sizes = prober, prober.sizes
        self._budget = prober.pair.target.quick_elements
        # The smallest shape at which the solution is known to be right.
        self.small = dict(self._sizes.start)
        # For each size that is right when small, the factor that it needed.
        self._steps: dict[str, int] = {}
        # The sizes that are right at 1.
        self._may_be_one: list[str] = []
        # A shape with the inner sizes as declared, which takes the solution's usual path. It is right there.
        self.usual = dict(self._sizes.start)

    def _fits(self, shape: Shape, factor: int = 1) -> bool:
        return self._sizes.elements(shape) <= max(factor * self._budget, self._sizes.elements(self.small))

    def _is_quick(self, shape: Shape) -> bool:
        """A matrix product or a convolution does about as much work as the product of its sizes."""
        work = max(_WORK_PER_ELEMENT * self._budget, math.prod(self.small.values()))
        return self._fits(shape) and math.prod(shape.values()) <= work

    def _try(self, size: Size, value: int) -> Attempt:
        call = ProbeCall({**self.small, size.name: value})
        return Attempt("size", (call,), self._prober.attempt(call), size=size.name)

    def sizes(self) -> Iterator[Attempt]:
        for size, prime in zip(self._sizes.items, _PRIMES, strict=False):
            yield from self._make_small(size, prime)
        for size in (each for each in self._sizes.items if each.name in self._steps):
            for value in self._awkward_values(size):
                yield (attempt := self._try(size, value))
                if attempt.outcome.is_wrong:
                    break
                self._may_be_one += [size.name] * (value == 1 and attempt.outcome.is_right)
        yield from self._find_usual()

    def _make_small(self, size: Size, prime: int) -> Iterator[Attempt]:
        start, attempts = self.small[size.name], list[Attempt]()
        for step in (size.step * factor for factor in _FACTORS):
            value = step * (prime if step == 1 else 3)
            if not size.allows(value) or (attempts and value > 2 * start):
                break
            attempts.append(self._try(size, value))
            if attempts[-1].outcome.is_right:
                self._steps[size.name] = step
                self.small[size.name] = value if value < start or step == 1 else start
            if attempts[-1].outcome.name in ("right", "wrong"):
                break
        yield from attempts[:1] + attempts[1:][-1:]

    def _awkward_values(self, size: Size) -> list[int]:
        step, power = self._steps[size.name], 1 << (size.declared - 1).bit_length()

        def affordable(value: int) -> int:
            while value > 4 * step and not self._fits({**self.small, size.name: value + step}, 2):
                value //= 2
            return value

        # A constructor's size may multiply its weights, so only one that inputs have goes far beyond its own.
        beyond = affordable(max(power, _MAX_THREADS) if size.axes else power // 2)
        values = dict.fromkeys((step, affordable(power) - step, beyond + step))
        return [each for each in values if each > 0 and each != self.small[size.name] and size.allows(each)]

    def _find_usual(self) -> Iterator[Attempt]:
        shape = dict(self.small)
        for size in (each for each in reversed(self._sizes.items) if each.name in self._steps):
            value = usual = size.declared if size.axes else self._sizes.start[size.name]
            while value > shape[size.name] and not self._is_quick({**shape, size.name: value}):
                value //= 2
            if value == usual or (value > shape[size.name] and value % self._steps[size.name] == 0):
                shape[size.name] = value
        if shape != self._sizes.start:
            outcome = self._prober.attempt(call := ProbeCall(shape))
            self.usual = shape if outcome.is_right else self.usual
            yield Attempt("size", (call,), outcome)

    @property
    def _call_sizes(self) -> list[Size]:
        """The sizes that can differ between two calls of one model."""
        return [each for each in self._sizes.items if not each.is_constructors]

    def empty(self) -> Iterator[Attempt]:
        for size in self._sizes.items[:1]:
            if not size.is_constructors:
                condition = f"{self._sizes.spelled(size.name)} is 0"
                yield replace(self._try(size, 0), kind="empty", condition=condition)

    def many(self) -> Iterator[Attempt]:
        for size in self._call_sizes:
            step = self._steps.get(size.name) or self.small[size.name]
            value = -(-_MANY // step) * step
            if size.declared <= _MAX_GRID and size.allows(value):
                call, outcome = self._many(size, value)
                condition = f"{self._sizes.spelled(size.name)} is over {_MAX_GRID:,}"
                yield Attempt("many", (call,), outcome, condition, size.name)

    def _many(self, size: Size, value: int) -> tuple[ProbeCall, Outcome]:
        prober, shape = self._prober, {**self.small, size.name: value}
        for name in (each for each in reversed(self._may_be_one) if each != size.name):
            shape[name] = 1 if self._sizes.elements(shape) > _QUICKLY_DRAWN else shape[name]
        if self._sizes.elements(shape) <= _MAX_DRAWN:
            call = ProbeCall(shape, {}, Arrangement(is_sampled=prober.pair.target.watches_accesses), True)
            return call, prober.outcome_of(lambda: self._require_many(call, size))
        # Only a batch can be counted on to repeat, and to cost no more than in proportion.
        if size is self._sizes.items[0] and can_tile(size):
            tiled = TiledProbe(prober, self.small, size, value // self.small[size.name] + 1)
            outcome = prober.outcome_of(tiled.require)
            return tiled.call, outcome
        return ProbeCall(shape), Outcome("skipped", "The other sizes can't be made small enough for it.")

    def _require_many(self, call: ProbeCall, size: Size) -> None:
        prober = self._prober
        # Attention and recurrences would take minutes or terabytes.
        shorter = ProbeCall({**call.shape, size.name: call.shape[size.name] // _TRIAL_SHARE})
        instance = prober.instance(shorter.shape)
        plain, inputs = prober.new_call(shorter, instance), prober.draw(shorter, instance)
        reports = (prober.expected(plain, instance, inputs)[1].report for _ in range(3))
        if not any(each.ms < _MAX_TRIAL_MS and each.outputs.size < _MAX_TRIAL_BYTES for each in reports):
            raise SkippedError("The reference would take too long, or return too much.")
        instance = prober.instance(call.shape)
        if not call.arrangement.is_sampled:
            return prober.require(call, instance)
        given, inputs = prober.new_call(call, instance), prober.draw(call, instance)
        expected = prober.expected(given, instance, inputs)[1]
        return require_clean_call(prober.pair.run_solution(instance, given, inputs, expected).report)

    def sequence(self) -> Iterator[Attempt]:
        """The models are constructed for the usual shape, so only the other sizes vary."""
        small = {**self.usual, **{each.name: self.small[each.name] for each in self._call_sizes}}
        large = dict(self.usual)
        for size in self._call_sizes[:1]:
            # The outermost size has had to give way to the others.
            grown = min(size.declared, 4 * large[size.name])
            large[size.name] = max(grown if size.name in self._steps else 0, large[size.name])
        if small != large:
            yield self._in_turn(ProbeCall(small), ProbeCall(large))
        if not self._prober.pair.problem.limits.reuses_output:
            calls = (ProbeCall(self.usual),) * 2
            outcome = self._prober.outcome_of(lambda: self._require_kept_outputs(calls))
            yield Attempt("sequence", calls, outcome, "an output is kept while the module is called again")

    def _in_turn(self, small: ProbeCall, large: ProbeCall) -> Attempt:
        """If one of the calls isn't right alone either, its size is to blame and not their order."""
        calls = small, large, small
        outcome = self._prober.outcome_of(lambda: self._require_in_turn(calls))
        for call in () if outcome.is_right else (small, large):
            if (
                call.shape not in (self.small, self.usual)
                and not (alone := self._prober.attempt(call)).is_right
            ):
                return Attempt("size", (call,), alone)
        return Attempt("sequence", calls, outcome, "one module gets a small, a large and a small call")

    def _require_in_turn(self, calls: tuple[ProbeCall, ...]) -> None:
        for position, call in enumerate(calls):
            self._prober.require(call, self._prober.instance(call.shape, is_kept=position > 0))
        # Only within one request does a workspace from an earlier call keep its guard zones.
        self._run_together(calls)

    def _run_together(self, calls: tuple[ProbeCall, ...]) -> list[tuple[Call, Inputs]]:
        """Give the solution the calls in one request, and return them as they were sent."""
        prober, requests, expected = self._prober, [], []
        for position, call in enumerate(calls):
            instance = prober.instance(call.shape, is_kept=position > 0)
            given, inputs = prober.new_call(call, instance), prober.draw(call, instance)
            expected.append(prober.expected(given, instance, inputs)[1])
            requests.append((given, inputs))
        prober.pair.reserve_outputs(expected)
        for result in prober.pair.solution.run_all(requests):
            require_clean_call(result.report)
        return requests

    def _require_kept_outputs(self, calls: tuple[ProbeCall, ...]) -> None:
        requests = self._run_together(calls)
        pair = self._prober.pair
        if not pair.solution.worker.ask(InspectOutputs(0)).changed:
            return
        # The second time, its buffer is large enough for each output to be copied at once.
        for _ in range(2):
            pair.reference.run_all([(call.for_reference(), inputs) for call, inputs in requests])
        if pair.reference.client.worker.ask(InspectOutputs(0)).changed:
            raise SkippedError("The reference overwrites its earlier output too.")
        raise EvaluationError(
            "incorrect", Code.REUSED_OUTPUT, "The second call overwrote the first call's output."
        )
