"""The checks that come before timing, in order. The first failure ends the judgement."""

from harness.checks import gradients, looseness, memory, outputs, parameters, replay, state, variations
from harness.checks.bench import Bench, Instance
from harness.checks.tolerance import FLOORS
from harness.checks.trials import Disagreement
from harness.result import Stop
from harness.worker.construction import Changes

# A further case is about sizes, so fewer inputs do.
_CASE_TRIALS = 2


def check_all(bench: Bench, main: Instance, cases: dict[str, dict[str, object]], backward: bool) -> None:
    try:
        _check_once(bench, main, cases, backward)
    except Disagreement as near_miss:
        if not looseness.may_be_cudnn_tf32(bench, main, near_miss.relative):
            raise
        bench.tf32_error = min(FLOORS["bf16"], max(FLOORS["tf32"], 3 * near_miss.relative))
        main.changes = (Changes(), Changes())
        bench.construct(main)
        _check_once(bench, main, cases, backward)
        message = f"cuDNN chose TF32 for other layers than in the reference. The checks passed with it off on both sides; timed calls had it on, and were held to {bench.tf32_error:.0e}."
        bench.result.add("tf32_convolutions", "note", message)


def _check_once(bench: Bench, main: Instance, cases: dict[str, dict[str, object]], backward: bool) -> None:
    enabled = bench.policy.checks
    _check_case(bench, main, bench.policy.trials, backward)
    looseness.check_looseness(bench, main)
    if "replay" in enabled:
        replay.check_replay(bench, main)
    if "variations" in enabled:
        variations.check_variations(bench, main)
    if "parameters" in enabled:
        parameters.check_parameters(bench, main)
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


def _check_case(bench: Bench, instance: Instance, trials: int, backward: bool) -> None:
    outputs.check_outputs(bench, instance, trials)
    if "memory" in bench.policy.checks:
        memory.check_memory(bench, instance)
    if "modes" in bench.policy.checks:
        state.check_other_mode(bench, instance)
    if backward:
        gradients.check_gradients(bench, instance)
