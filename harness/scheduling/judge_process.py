"""A judge in a process of its own, so that whatever a problem's code does there costs only one result."""

import contextlib
import faulthandler
import os
import threading
from collections.abc import Collection
from typing import cast

from harness.clients.runtime import Runtime
from harness.process import resources
from harness.process.cancellation import raise_if_cancelled
from harness.process.channel import Channel
from harness.process.child import ChildExitError, Interpreter
from harness.process.imports import without_collection
from harness.process.leases import Activity, JudgeSlot
from harness.results.codes import Code
from harness.results.paths import error_result
from harness.results.schema import EvaluationError, Result
from harness.spec.job import Job, Progress, no_progress


class JudgeProcess:
    """The handle on that process, for one thread at a time. It starts a new one whenever it needs to."""

    def __init__(self, cores: Collection[int] = (), slot: JudgeSlot | None = None) -> None:
        self._cores, self._slot = cores, slot
        self._child: Interpreter | None = None

    def start(self) -> Interpreter:
        """Start the process if it isn't running. This doesn't wait for it to be ready."""
        if self._child and self._child.is_running:
            return self._child
        self.close()
        slot = self._slot
        # It shares its cores with the builds, and a thread for each would spin while waiting for the rest.
        threads = {"OMP_NUM_THREADS": str(len(slot.timing_cores))} if slot and slot.timing_cores else {}
        descriptors = [slot.activity_file] if slot and slot.activity_file is not None else []
        child = self._child = Interpreter(
            f"{__name__}:main",
            [],
            {**resources.thread_variables(), **threads, **os.environ},
            self._cores,
            descriptors,
        )
        # If it has ended already, `evaluate` finds out why.
        with contextlib.suppress(ChildExitError):
            child.send(slot)
        return child

    def prepare(self, job: Job) -> None:
        """Have it get ready for a job like this one. This doesn't wait for that."""
        with contextlib.suppress(ChildExitError):
            self.start().send(job)

    def evaluate(self, job: Job, progress: Progress = no_progress, rejection: Result | None = None) -> Result:
        raise_if_cancelled()
        child, is_reusable = self.start(), False
        try:
            child.send((job, rejection))
            while isinstance(answer := child.receive_trusted(cancellable=True), str):
                progress(answer)
            result, is_reusable = cast(tuple[Result, bool], answer)
            return result
        except ChildExitError as exit_error:
            message = f"The judge's process {exit_error} while it ran this problem. Run `doctor`."
            message += f"\n{child.output()[-500:]}"
            error = EvaluationError("harness_error", Code.INTERNAL_ERROR, message.strip())
            return error_result(error, job.problem, job.solution, job.policy)
        finally:
            # This includes an interrupted caller, whose answer would otherwise reach the next one.
            if not is_reusable:
                self.close()

    def close(self) -> None:
        """Kill the process. Its fork server then ends its workers, and itself."""
        child, self._child = self._child, None
        if child:
            child.close()
            if self._slot:
                self._slot.set_activity(Activity.IDLE)


def main(parent: Channel) -> None:
    faulthandler.enable(all_threads=False)
    sending = threading.Lock()

    def send(message: object) -> None:
        # A build reports its progress from another thread.
        with sending:
            parent.send_pickled(message)

    with parent.exit_on_hangup(), Runtime() as runtime, contextlib.suppress(EOFError, ConnectionError):
        # These come after the runtime, so that the fork server imports its own torch meanwhile.
        with without_collection():
            import torch

            from harness.pipeline.judge import Judge

        judge = Judge(runtime, parent.receive_pickled())
        while True:
            if isinstance(request := parent.receive_pickled(), Job):
                judge.prepare(request)
                continue
            job, rejection = request
            result = judge.evaluate(job, send, rejection)
            is_reusable = result.status != "harness_error"
            # A fault in a kernel that `get_inputs` ran breaks this process's CUDA context for good.
            try:
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
            except RuntimeError:
                is_reusable = False
            send((result, is_reusable))
