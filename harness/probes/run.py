"""Runs every probe on a solution that has passed its checks."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness.clients.model import ModelClient
from harness.probes import execution
from harness.probes.attempt import Attempt
from harness.probes.explain import Explainer
from harness.probes.prober import Prober
from harness.probes.shapes import ShapeProbes
from harness.probes.sizes import Sizes, free_sizes
from harness.probes.tensors import TensorProbes
from harness.probes.tiled import huge
from harness.spec.limits import ProbeKind
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance


@dataclass(frozen=True)
class Probed:
    attempts: list[Attempt]
    sizes: Sizes
    is_deterministic: bool | None


def run_probes(pair: ModelPair, main: Instance, start_solution: Callable[[], ModelClient]) -> Probed:
    with (
        pair.seeds.for_check("probes"),
        contextlib.closing(Prober(pair, main, free_sizes(pair, main), start_solution)) as prober,
    ):
        is_deterministic = execution.is_deterministic(prober)
        attempts = list(_attempts(prober))
        first = next((position for position, each in enumerate(attempts) if each.outcome.is_wrong), None)
        # Explaining takes many more calls, which only a failure is worth.
        if first is not None and pair.policy.probes == "fail":
            attempts[first] = Explainer(prober, attempts[first]).explained()
    return Probed(attempts, prober.sizes, is_deterministic)


def _attempts(prober: Prober) -> Iterator[Attempt]:
    def unless_skipped(kinds: dict[ProbeKind, Callable[[], Iterator[Attempt]]]) -> Iterator[Attempt]:
        for kind, probes in kinds.items():
            yield from probes() if kind not in prober.pair.problem.limits.skip else ()

    shapes = ShapeProbes(prober)
    yield from unless_skipped({"size": shapes.sizes})
    tensors, usual = TensorProbes(prober, shapes.usual), shapes.usual
    # Those that are likeliest to end the worker come last, since a new one takes a while.
    yield from unless_skipped(
        {
            "values": tensors.values,
            "layout": tensors.layouts,
            "operator": lambda: execution.operators(prober, usual),
            "sequence": shapes.sequence,
            "empty": shapes.empty,
            "alignment": tensors.alignment,
            "stream": lambda: execution.streams(prober, usual),
            "many": shapes.many,
            "huge": lambda: huge(prober, usual),
        }
    )
