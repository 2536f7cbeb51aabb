"""Probes of how a call is made: on another stream, from a graph, as a registered operator, and again."""

from collections.abc import Iterator
from dataclasses import replace

from harness.correctness.metrics import same_bytes
from harness.correctness.randomness import is_repeated
from harness.probes.attempt import Attempt, Outcome, ProbeCall, SkippedError
from harness.probes.prober import Prober
from harness.probes.sizes import Shape
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials.examine import MismatchError
from harness.worker.call import Arrangement
from harness.worker.protocol import CheckOperators

_REPEATS = 2


def _require_repeatable(prober: Prober, call: ProbeCall) -> None:
    """Skip a probe that calls the solution more than once, if the reference's answer would then differ."""
    instance = prober.instance(call.shape, is_kept=True)
    given, inputs = prober.new_call(call, instance), prober.draw(call, instance)
    first = {path: each.clone() for path, each in prober.expected(given, instance, inputs)[1].tensors.items()}
    again = prober.expected(replace(given, seed=given.seed + 1), instance, inputs)[1]
    if not is_repeated(again.tensors, first):
        raise SkippedError("The reference's answer is random, or depends on its earlier calls.")


def streams(prober: Prober, shape: Shape) -> Iterator[Attempt]:
    target = prober.pair.target
    if not target.runs_cuda:
        return
    repeatable = prober.outcome_of(lambda: _require_repeatable(prober, ProbeCall(shape)))
    call = ProbeCall(shape, arrangement=Arrangement(stream="side"))
    outcome = prober.attempt(call) if repeatable.is_right else repeatable
    yield Attempt("stream", (call,), outcome, "it is called on a stream other than the default one")
    if outcome.is_right and not target.runs_on_host:
        call = ProbeCall(shape, arrangement=Arrangement(stream="graph"))
        outcome = prober.attempt(call)
        if not (outcome.name in ("right", "skipped") or isinstance(outcome.error, MismatchError)):
            # Waiting for the GPU is an error during a capture, and so no caller gets a wrong answer.
            outcome = Outcome("refused", f"It can't be captured. {outcome.reason}"[:300])
        yield Attempt("stream", (call,), outcome, "it is replayed from a CUDA graph")


def operators(prober: Prober, shape: Shape) -> Iterator[Attempt]:
    call, faults = ProbeCall(shape), dict[str, str | None]()

    def check() -> None:
        instance, solution = prober.instance(shape), prober.pair.solution
        placed = solution.prepare(prober.new_call(call, instance), prober.draw(call, instance))
        faults.update(solution.worker.ask(CheckOperators(placed)))

    if not (outcome := prober.outcome_of(check)).is_right:
        yield Attempt("operator", (call,), Outcome("skipped", outcome.reason), "opcheck tests its operators")
    for name, fault in list(faults.items())[:20]:
        error = EvaluationError("incorrect", Code.WRONG_PROBE, fault[:600]) if fault else None
        outcome = Outcome("wrong", str(error), error) if error else Outcome("right")
        yield Attempt("operator", (call,), outcome, f"opcheck tests {name[:100]}")


def is_deterministic(prober: Prober) -> bool | None:
    """Return whether equal calls at the verdict's shape give the same bits, or None if that can't be told."""
    call, same = ProbeCall(prober.sizes.start), list[bool]()

    def repeat() -> None:
        instance = prober.instance(call.shape, is_kept=True)
        given, inputs = prober.new_call(call, instance, prober.phases[-1]), prober.draw(call, instance)
        given, solution = given.poisoned(None), prober.pair.solution
        prober.pair.reserve_outputs([prober.expected(given, instance, inputs)[1]])
        first = {path: each.clone() for path, each in solution.run(given, inputs).tensors.items()}
        for _ in range(_REPEATS):
            again = solution.run(given, inputs).tensors
            same.append(all(path in again and same_bytes(again[path], first[path]) for path in first))
        if not all(same):
            _require_repeatable(prober, call)

    # What the reference leaves unwritten may differ in the solution's outputs too.
    is_told = prober.outcome_of(repeat).is_right and (
        all(same) or not prober.pair.reference.work.leaves_memory_unwritten
    )
    prober.is_stateless = is_told
    return all(same) if is_told else None
