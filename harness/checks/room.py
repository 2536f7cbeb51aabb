"""A check that doesn't fit in the GPU's memory is skipped and named. The solution isn't blamed for it."""

from collections.abc import Callable

import torch

from harness.checks import weights
from harness.checks.bench import Bench, Instance
from harness.worker.handle import Fault

# Where the harness and the reference hold this share of the device, the solution had too little left.
_BLAMELESS_SHARE = 0.25


def lacked_room(bench: Bench, error: BaseException) -> bool:
    if not isinstance(error, Fault):
        return isinstance(error, torch.OutOfMemoryError)
    if error.finding.code != "out_of_memory" or error.is_fatal or bench.device.type != "cuda":
        return False
    return error.status == "problem_error" or bench.held_share() > _BLAMELESS_SHARE


def if_it_fits(bench: Bench, instance: Instance, what: str, check: Callable[[Bench, Instance], None]) -> None:
    try:
        return check(bench, instance)
    except (torch.OutOfMemoryError, Fault) as error:
        if not lacked_room(bench, error):
            raise
    message = f"There wasn't enough GPU memory for {what}. Shrink the problem with --set to have it done."
    bench.result.add("check_skipped", "warning", message)
    bench.make_room()
    # One side may have been called once more than the other.
    return weights.construct(bench, instance)
