"""The gradients of inputs and parameters, for a random gradient of the outputs."""

from harness.checks.bench import GRADIENT, Bench, Instance
from harness.checks.trials import require
from harness.worker.handle import Fault


def check_gradients(bench: Bench, instance: Instance) -> None:
    pairing = instance.pairing
    loaded = pairing.unequal if instance.changes[1].loads else []
    groups = [
        group
        for group in pairing.groups
        if all(slot.is_parameter and slot.is_float for slot in pairing.first(group))
        and (pairing.starts_equal(group) or group in loaded)
    ]
    try:
        trial = bench.trial(instance, backward=True, gradients=pairing.labels(groups, GRADIENT))
    except Fault as fault:
        raise fault.within("With gradients") from None
    require(bench, trial, "gradient_mismatch", "With gradients:")
