"""Checks what a solution ran in the timed mode: whether its own kernels did, and on which streams."""

import torch

from harness.checks.base import Step, check
from harness.checks.variations import tried_inputs
from harness.clients.worker import WorkerError
from harness.results.codes import Code
from harness.results.schema import CustomKernels, EvaluationError
from harness.trials.conduct import require_finished
from harness.trials.examine import require
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.call import Traps
from harness.worker.protocol import Dependence, TrackDependence
from harness.worker.tensors import Inputs


@check(Step.TRACED)
def side_streams(pair: ModelPair, instance: Instance) -> None:
    """Stall the side streams, to catch unjoined work that is too short to be seen running."""
    reference, solution = pair.traces
    default_stream = {launch.stream for launch in reference.kernels[:1]}
    if {launch.stream for launch in solution.kernels} - default_stream and not pair.target.runs_on_host:
        require(pair, pair.trial(instance, traps=Traps(stalled_streams=True)))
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
    # Tracking poisons new tensors, which only a policy that checks memory has asked for.
    is_tracked = "memory" in pair.policy.checks or pair.policy.require_custom_kernel
    is_unused = bool(own) and is_tracked and not _answer_needs_own_code(pair, instance)
    own = [] if is_unused else own
    share = min(1.0, sum(launch.ms for launch in own) / trace.total_ms) if trace.total_ms > 0 else 0.0
    names = [name[:200] for name in dict.fromkeys(launch.name for launch in own)][:50]
    result.custom_kernels = CustomKernels(bool(own), share if pair.target.has_times else None, names)
    if own:
        return
    cause = (
        "The solution's answer doesn't depend on its own kernels"
        if is_unused
        else "No kernel of the solution's own ran"
    )
    message = f"{cause} in {pair.problem.mode_under(pair.policy)} mode, so any speedup is PyTorch's."
    if pair.policy.require_custom_kernel:
        raise EvaluationError("invalid", Code.NO_CUSTOM_KERNEL, f"{message} This policy requires one.")
    result.report(Code.NO_CUSTOM_KERNEL, message)


def _answer_needs_own_code(pair: ModelPair, instance: Instance) -> bool:
    """Return False only if torch's operators are seen to compute the whole answer."""

    def track(inputs: Inputs, shifts_constants: bool = False) -> Dependence:
        call, instance.is_out_of_step = pair.new_call(instance), True
        return pair.solution.worker.ask(
            TrackDependence(pair.solution.prepare(call, inputs), shifts_constants)
        )

    try:
        first = track(pair.draw(instance))
        # On a CPU there are no kernels to tell apart from C++ that only calls torch, so that counts too.
        if first.on_own_code or not (pair.target.runs_cuda or first.wrote_memory):
            return True
        # The solution's code may hand torch a number, which then changes with the inputs.
        if track(pair.draw(instance)) != first:
            return True
        # A kernel may write the values that were there already: zeros over zeros, or a ReLU of positives.
        return any(track(each, shifts_constants=True).on_own_code for each in tried_inputs(pair, instance))
    except torch.OutOfMemoryError:
        return True
    except WorkerError as error:
        if error.is_fatal or error.status != "runtime_error":
            raise
        # Some code can't run while its operators are watched.
        return True
