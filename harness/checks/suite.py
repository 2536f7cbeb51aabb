"""The checks that come before timing, in order. The first failure ends the judgement."""

from harness.checks import gradients, looseness, memory, outputs, parameters, replay, state, variations
from harness.checks.bench import Bench, Instance, Tf32InDoubt
from harness.checks.room import if_it_fits
from harness.checks.tolerance import FLOORS
from harness.checks.trials import Disagreement
from harness.result import Stop
from harness.worker.construction import Changes

# A further case is about sizes, so fewer inputs do.
_CASE_TRIALS = 2


def check_all(bench: Bench, main: Instance, cases: dict[str, dict[str, object]], backward: bool) -> None:
    """cuDNN may use TF32 by default, and whether it does depends on a layer's shape and memory layout.

    So where a solution isn't at once within the floor, it is checked with that off on both sides. One with
    TF32 kernels of its own fails there, and is then held to the reference's own error, as any other is.
    """
    bench.doubts_tf32 = (
        bench.uses_cudnn
        and not bench.uses_allclose
        and bench.device.type == "cuda"
        and bench.policy.precision == "fp32"
    )
    try:
        return _check_once(bench, main, cases, backward)
    except Tf32InDoubt as doubt:
        tf32_error = min(FLOORS["bf16"], max(FLOORS["tf32"], 3 * doubt.relative))
    finally:
        bench.doubts_tf32 = False
    exact_failure = _check_again(bench, main, cases, backward, tf32_error)
    if exact_failure is None:
        message = (
            "The checks passed with cuDNN's TF32 off on both sides. Timed calls had it on, as is torch's"
            f" default, and were held to {tf32_error:.0e}."
        )
        bench.result.add("tf32_convolutions", "note", message)
    elif failure := _check_again(bench, main, cases, backward, None):
        raise exact_failure if exact_failure.relative > FLOORS["bf16"] else failure
    return None


def _check_again(
    bench: Bench,
    main: Instance,
    cases: dict[str, dict[str, object]],
    backward: bool,
    tf32_error: float | None,
) -> Disagreement | None:
    bench.tf32_error, main.changes = tf32_error, (Changes(), Changes())
    bench.construct(main)
    try:
        _check_once(bench, main, cases, backward)
    except Disagreement as failure:
        return failure
    return None


def _check_once(bench: Bench, main: Instance, cases: dict[str, dict[str, object]], backward: bool) -> None:
    enabled = bench.policy.checks
    _check_case(bench, main, bench.policy.trials, backward)
    if_it_fits(bench, main, "testing the tolerance", looseness.check_looseness)
    if "replay" in enabled:
        if_it_fits(bench, main, "the replay check", replay.check_partial_keys)
    if "variations" in enabled:
        if_it_fits(bench, main, "inputs of other signs and scales", variations.check_variations)
    if "parameters" in enabled:
        if_it_fits(bench, main, "other values of the parameters", parameters.check_parameters)
    for case, constants in cases.items():
        try:
            instance = bench.new_instance("scratch", case, constants)
            bench.construct(instance)
            _check_case(bench, instance, min(_CASE_TRIALS, bench.policy.trials), backward)
        except Stop as stop:
            values = ", ".join(f"{name}={value!r}" for name, value in constants.items())
            raise stop.within(f"In case {case!r} ({values})") from None
    for side in (bench.reference, bench.solution):
        side.worker.ask("discard", instance="scratch")
    # Last, since noise decides how many calls it makes, and a seed must replay the checks before it.
    if "replay" in enabled:
        if_it_fits(bench, main, "the replay check", replay.check_whole_key)


def _check_case(bench: Bench, instance: Instance, trials: int, backward: bool) -> None:
    outputs.check_outputs(bench, instance, trials)
    if "memory" in bench.policy.checks:
        if_it_fits(bench, instance, "the check of unwritten memory", memory.check_memory)
    if "modes" in bench.policy.checks:
        if_it_fits(bench, instance, "the other mode", state.check_other_mode)
    if backward:
        gradients.check_gradients(bench, instance)
