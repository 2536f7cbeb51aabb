"""The checks that come before timing, in order. The first failure ends the judgement."""

from harness.checks import gradients, looseness, memory, outputs, parameters, replay, state, variations
from harness.checks.bench import Bench, Instance
from harness.result import Stop

# A further case is about sizes, so fewer inputs do.
_CASE_TRIALS = 2


def check_all(bench: Bench, main: Instance, cases: dict[str, dict[str, object]], backward: bool) -> None:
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
            raise Stop(stop.status, stop.finding.code, f"In case {case!r} ({values}): {stop}") from None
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
