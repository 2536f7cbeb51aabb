"""Every element of an output must be written, and nothing beside a tensor."""

import torch

from harness.checks import pattern, weights
from harness.checks.bench import Bench, Instance, Trial
from harness.checks.trials import check_settled, examine, rejection
from harness.result import Stop
from harness.worker.handle import Fault
from harness.worker.poison import POISON


def check_memory(bench: Bench, instance: Instance) -> None:
    if not (trial := _poisoned_trial(bench, instance)):
        weights.construct(bench, instance)
        return
    mismatch = examine(bench, trial)
    retained = check_settled(bench)
    if mismatch:
        _check_written(trial)
        raise rejection(
            mismatch,
            "unwritten_output",
            "The solution reads memory that it never wrote: it is wrong once new tensors start as NaN.",
        )
    if retained and not bench.reference.worker.ask("settle", seconds=0)["retained"]:
        bench.result.add(
            "reused_output",
            "note",
            "The solution keeps hold of the memory that it returns. If it reuses it, a later call overwrites"
            " an earlier result.",
        )


def explain(bench: Bench, instance: Instance) -> None:
    """For a solution that is already wrong: raises where unwritten or overrun memory is why."""
    if (
        "memory" in bench.policy.checks
        and (trial := _poisoned_trial(bench, instance))
        and examine(bench, trial)
    ):
        _check_written(trial)


def _poisoned_trial(bench: Bench, instance: Instance) -> Trial | None:
    try:
        return bench.trial(instance, poisoned=True)
    except Fault as fault:
        if fault.is_fatal or fault.status != "runtime_error":
            raise
        # Some code can't run while its operators are watched, which is no fault of its own.
        bench.result.add(
            "memory_unchecked",
            "warning",
            "Unwritten and overrun memory went unchecked: with its allocations watched, the solution raised"
            f" {fault.exception}.",
        )
        return None


def _check_written(trial: Trial) -> None:
    for path, expected in trial.expected.tensors.items():
        unwritten = _is_poison(trial.actual.tensors[path]) & ~_is_poison(expected)
        if unwritten.any():
            raise Stop(
                "incorrect",
                "unwritten_output",
                f"Part of {path} is never written, or comes from memory that never was."
                f" {pattern.where(unwritten)}.",
            )


def _is_poison(tensor: torch.Tensor) -> torch.Tensor:
    as_bytes = tensor.contiguous().view(-1).view(torch.uint8).view(*tensor.shape, tensor.element_size())
    return (as_bytes == POISON).all(-1)
