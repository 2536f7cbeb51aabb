"""Allows for cuDNN's TF32, which it may use by default, depending on a layer's shape and memory layout.

A solution that isn't within the floor at once is checked again with TF32 off on both sides. One that has
TF32 kernels of its own fails there. It is then checked with TF32 on, against the reference's own error.
"""

from collections.abc import Callable

from harness.correctness.rounding import Tf32SuspectedError
from harness.correctness.tolerance import FLOORS
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials.examine import MismatchError, require
from harness.trials.pair import ModelPair, Tf32
from harness.trials.trial import NO_CHANGES, Instance


def run_allowing_for_tf32(run_cases: Callable[[Instance], None], pair: ModelPair, main: Instance) -> None:
    def run_again(tf32: Tf32) -> MismatchError | None:
        pair.tf32, main.changes = tf32, NO_CHANGES
        pair.models.construct(main)
        try:
            run_cases(main)
        except MismatchError as failure:
            return failure
        return None

    is_exact = pair.criteria.is_thorough and pair.policy.precision == "fp32"
    pair.tf32 = Tf32(is_suspected=is_exact and pair.reference.work.uses_cudnn)
    try:
        return run_cases(main)
    except Tf32SuspectedError as suspicion:
        error = min(FLOORS["bf16"], max(FLOORS["tf32"], 3 * suspicion.relative))
    finally:
        pair.tf32 = Tf32()
    if without_tf32 := run_again(Tf32(is_off=True, error=error)):
        if failure := run_again(Tf32()):
            raise without_tf32 if without_tf32.relative > FLOORS["bf16"] else failure
        return None
    # TF32 is on when the solution is used, so what it does then must be right too, if less exactly.
    reads_switch = pair.reads_tf32_switch()
    try:
        pair.tf32 = Tf32(error=error)
        if reads_switch and (failure := run_again(pair.tf32)):
            raise failure
        if not (reads_switch or pair.policy.timing.enabled):
            require(pair, pair.trial(main))
    except EvaluationError as failed:
        raise failed.within("With cuDNN's TF32 on, as is torch's default") from None
    pair.tf32 = Tf32(is_off=True, error=error)
    message = (
        "The checks passed with cuDNN's TF32 off on both sides. Calls with it on, as is torch's default, were"
        f" held to {error:.0e}."
    )
    return pair.result.report(Code.TF32_CONVOLUTIONS, message)
