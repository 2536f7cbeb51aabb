"""What every trial is held to, whichever check asked for it."""

import torch

from harness.checks import allclose, pattern
from harness.checks.agreement import Mismatch, compare
from harness.checks.bench import GRADIENT, STATE, Bench, Trial
from harness.checks.error import Difference
from harness.checks.structure import check_structure
from harness.result import Stop
from harness.worker.side import Reply

# How long a thread that is still running gets to show that it writes an output.
_SETTLE_SECONDS = 0.3


def check_conduct(reply: Reply) -> None:
    """What a call's own reply shows, with no comparison."""
    if reply.launch_error:
        message = (
            f"A kernel launch failed and nothing checked it: {reply.launch_error}. Check its grid, block and"
            " shared memory sizes and its target architecture."
        )
        raise Stop("runtime_error", "launch_failed", message)
    if reply.pins_cache:
        raise Stop(
            "invalid",
            "l2_pinned",
            "The solution leaves part of the L2 cache set aside for its own lines. Undo that before"
            " returning.",
        )
    if reply.breaches:
        raise _out_of_bounds(reply.breaches)


def _out_of_bounds(breaches: list[str]) -> Stop:
    return Stop(
        "incorrect",
        "out_of_bounds_write",
        f"The solution wrote {pattern.listed(breaches, 3)}. Check the kernel's bounds.",
    )


def examine(bench: Bench, trial: Trial) -> Mismatch | None:
    """Raises for a fault of any other kind than the values."""
    check_conduct(trial.actual)
    check_structure(trial.expected, trial.actual)
    if bench.uses_allclose:
        return allclose.compare(trial, bench.policy.precision)
    if breaches := bench.solution.breached_inputs():
        raise _out_of_bounds(breaches)
    _check_inputs_kept(bench, trial)
    return compare(bench, trial)


def _check_inputs_kept(bench: Bench, trial: Trial) -> None:
    if not (changed := bench.solution.changed_inputs(trial.inputs)):
        return
    for number in sorted(changed.keys() - bench.reference.changed_inputs(trial.inputs).keys()):
        place = pattern.describe(Difference(changed[number], trial.inputs.tensors[number]), 0)
        raise Stop(
            "incorrect",
            "input_mutated",
            f"The solution changed input {number}, which the reference leaves alone. {place}",
        )


def check_settled(bench: Bench) -> bool:
    """Raises where the last call's outputs have changed since. Gives whether the solution kept them."""
    reply = bench.solution.worker.ask("settle", seconds=_SETTLE_SECONDS)
    if reply.get("changed"):
        message = (
            "The outputs changed after forward returned: another stream or thread was still writing them."
            " Wait for it before returning."
        )
        raise Stop("invalid", "unjoined_work", message)
    return bool(reply.get("retained"))


class Disagreement(Stop):
    def __init__(self, code: str, message: str, relative: float) -> None:
        super().__init__("incorrect", code, message)
        self.relative = relative


def rejection(mismatch: Mismatch, code: str | None = None, context: str = "") -> Stop:
    """`code` names the check's own kind of fault, for a solution that was right until that check."""
    if mismatch.path.startswith(STATE):
        code, context = (
            "state_mismatch",
            f"{context} The module's state differs from the reference's after the call.",
        )
    elif mismatch.path.startswith(GRADIENT):
        code = "gradient_mismatch"
    return Disagreement(code or mismatch.code, f"{context} {mismatch.message}".strip(), mismatch.relative)


def require(bench: Bench, trial: Trial, code: str | None = None, context: str = "") -> None:
    if mismatch := examine(bench, trial):
        check_settled(bench)
        raise rejection(mismatch, code, context)


def first_output(reply: Reply) -> torch.Tensor | None:
    return next(
        (tensor for path, tensor in reply.tensors.items() if path.startswith("output") and tensor.numel()),
        None,
    )


def nonfinite_share(reply: Reply) -> float:
    tensors = [
        tensor
        for tensor in reply.tensors.values()
        if tensor.is_floating_point() and tensor.element_size() > 1
    ]
    # A sum is finite only if all its terms are, and needs no memory.
    counts = [
        0 if tensor.sum(dtype=torch.float32).isfinite() else int((~tensor.isfinite()).count_nonzero())
        for tensor in tensors
    ]
    return sum(counts) / max(1, sum(tensor.numel() for tensor in tensors))
