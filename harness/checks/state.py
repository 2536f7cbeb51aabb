"""Parameters and buffers must be left as the reference leaves them, and both modes must be right."""

from harness.checks.bench import STATE, Bench, Instance
from harness.checks.trials import require


def labels(
    bench: Bench, instance: Instance, parameters: bool = False
) -> tuple[dict[str, str], dict[str, str]]:
    """What to report after a call. Parameters can be large and seldom change, so they are read once."""
    pairing = instance.pairing
    groups = [
        group
        for group in pairing.groups
        if "state" in bench.policy.checks
        and pairing.starts_equal(group)
        and (parameters or not pairing.first(group)[0].is_parameter)
    ]
    return pairing.labels(groups, STATE)


def check_other_mode(bench: Bench, instance: Instance) -> None:
    timed, other = ("train", "eval") if bench.training else ("eval", "train")
    trial = bench.trial(instance, training=not bench.training, state=labels(bench, instance))
    require(
        bench, trial, "mode_mismatch", f"The solution is right in {timed} mode and wrong in {other} mode."
    )
