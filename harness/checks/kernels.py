"""Checks what a solution ran in the timed mode: whether its own kernels did, and on which streams."""

from harness.checks.base import Step, check
from harness.results.codes import Code
from harness.results.schema import CustomKernels, EvaluationError
from harness.trials.examine import require, require_finished
from harness.trials.pair import Instance, ModelPair


@check(Step.TRACED)
def side_streams(pair: ModelPair, instance: Instance) -> None:
    """Stall the side streams, to catch unjoined work that is too short to be seen running."""
    reference, solution = pair.traces
    default_stream = {launch.stream for launch in reference.kernels[:1]}
    if {launch.stream for launch in solution.kernels} - default_stream and not pair.target.runs_on_host:
        require(pair, pair.trial(instance, stalled_streams=True))
        require_finished(pair)


@check(Step.TRACED)
def custom_kernels(pair: ModelPair, instance: Instance) -> None:
    result, (reference, trace) = pair.result, pair.traces
    own = pair.target.own_kernels(reference, trace, pair.job.solution, result)
    if own is None:
        result.custom_kernels = CustomKernels(None, None, [])
        message = "The profiler saw no kernel on either side, so it isn't known whose kernels ran."
        result.report(Code.NOT_PROFILED, message)
        return
    share = min(1.0, sum(launch.ms for launch in own) / trace.total_ms) if trace.total_ms > 0 else 0.0
    names = list(dict.fromkeys(launch.name[:200] for launch in own))[:50]
    result.custom_kernels = CustomKernels(bool(own), share, names)
    if own:
        return
    message = (
        f"No kernel of the solution's own ran in {pair.policy.timing.mode} mode, so any speedup is PyTorch's."
    )
    if pair.policy.require_custom_kernel:
        raise EvaluationError("invalid", Code.NO_CUSTOM_KERNEL, f"{message} This policy requires one.")
    result.report(Code.NO_CUSTOM_KERNEL, message)
