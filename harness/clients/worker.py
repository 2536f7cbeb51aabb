"""Sends a worker requests, and turns its failures into statuses. Imports no torch."""

import contextlib
import functools
import math
import re
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic

from pydantic import ValidationError

from harness.build.protocol import BuildRequest
from harness.build.service import BuildSession, FinishedBuild
from harness.clients.observations import Observations
from harness.process.child import ChildExitError, ChildTimeoutError, Fork, Pauser
from harness.process.view import View
from harness.results.codes import Code
from harness.results.schema import Diagnostic, EvaluationError, Status
from harness.spec.languages import LANGUAGES
from harness.worker.protocol import (
    GetReservedBytes,
    Load,
    ModelCall,
    RaisedException,
    Reply,
    Request,
    Response,
    Settle,
    Start,
)

# If one of these is missing, the machine lacks something, and the solution isn't at fault.
_KERNEL_LIBRARIES = (*LANGUAGES, "numba", "cuda", "cudnn", "flashinfer")
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|MemoryError|can't allocate memory|bad_alloc|CUDA error: out of memory"
    r"|_STATUS_ALLOC_FAILED"
)
_CUDA_ERROR = re.compile(
    r"CUDA error|AcceleratorError|CUBLAS_STATUS_EXECUTION_FAILED|CUDNN_STATUS_EXECUTION_FAILED"
)
_MESSAGE_CHARS = 800
_ABORT_SECONDS = 3


class WorkerError(EvaluationError):
    """A request to a worker failed. `exception` names the type that the worker raised, if it raised."""

    def __init__(self, status: Status, code: Code, message: str, exception: str | None = None) -> None:
        super().__init__(status, code, message)
        self.exception = exception
        # The file of the innermost frame, whoever's that is.
        self.raised_in = ""

    @property
    def is_fatal(self) -> bool:
        """Whether the worker can take no more requests."""
        return self.exception is None or self.finding.code == Code.CUDA_ERROR

    @property
    def is_failed_allocation(self) -> bool:
        """Whether the worker was refused memory, rather than ended for using too much."""
        return self.finding.code == Code.OUT_OF_MEMORY and not self.is_fatal


class Pending(Generic[Reply]):
    """A request that has been sent to a worker."""

    reply: Reply

    def __init__(self, worker: "WorkerClient", request: Request[Reply]) -> None:
        self._worker, self.request = worker, request

    def result(self) -> Reply:
        self._worker.wait()
        return self.reply


@functools.cache
def _answer_type(reply_type: Any) -> Any:
    return Response[reply_type] | RaisedException


class WorkerClient:
    """The judge's handle on one worker. The worker handles requests in the order in which they are sent."""

    def __init__(self, child: Fork, is_reference: bool, timeout: float) -> None:
        self.child, self.is_reference, self.timeout = child, is_reference, timeout
        # A second limit, for the requests that call the model.
        self.call_timeout = math.inf
        self.builds = BuildSession(child.requests)
        self.observations = Observations(self.builds)
        self.containment: dict[str, bool] | None = None
        # What it may read, if it runs a solution.
        self.view: View | None = None
        self.pauser: Pauser | None = None
        self._reads: set[str] = set()
        self._files: dict[str, str] = {}
        self._subject = "The reference" if is_reference else "The solution"
        self._pending: deque[Pending[Any]] = deque()
        # The request whose answer is being waited for, or never came.
        self._unanswered: Request[Any] | None = None
        self._stops_when_idle = False

    def assign(self, files: dict[Path, str], build: Callable[[BuildRequest], FinishedBuild]) -> None:
        """Say which files of the user's it is going to run, and who builds for it."""
        self._files = {str(path): text for path, text in files.items()}
        self.builds.start(build, files)

    @property
    def reads(self) -> set[str]:
        """The user's files that it and its builds have read."""
        return self._reads | self.builds.dependencies

    @property
    def is_idle(self) -> bool:
        return not self._pending

    @property
    def can_pause(self) -> bool:
        """Whether stopping its processes now would leave the device idle."""
        return self.builds.is_busy or all(request.pausable for request in self._open_requests)

    @property
    def can_interrupt(self) -> bool:
        """Whether stopping its processes now would change no answer, though the device may go on working."""
        return not any(request.goes_by_clock for request in self._open_requests)

    @property
    def _open_requests(self) -> list[Request[Any]]:
        return [each for each in (self._unanswered, *(one.request for one in self._pending)) if each]

    @contextlib.contextmanager
    def stopped_when_idle(self) -> Iterator[None]:
        """Keep its processes stopped whenever it has no request to answer."""
        self._stops_when_idle = True
        self.child.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._stops_when_idle = False
            self.child.signal(signal.SIGCONT)

    def close(self) -> None:
        # A kernel that it left running must not reach into another judge's timing.
        if self.pauser and not self.can_pause:
            self.child.kill()
        self._pending.clear()
        self._unanswered = None
        self.child.close()

    def ask(self, request: Request[Reply], descriptors: Sequence[int] = ()) -> Reply:
        """Send a request and return its reply. Raise WorkerError if it, or an earlier one, fails."""
        return self.post(request, descriptors).result()

    def post(self, request: Request[Reply], descriptors: Sequence[int] = ()) -> Pending[Reply]:
        """Send a request without waiting for its reply."""
        if self.pauser:
            self.pauser.pause_if_needed()
        self._pending.append(pending := Pending(self, request))
        if self._stops_when_idle:
            self.child.signal(signal.SIGCONT)
        # If the worker has ended, `wait` finds out why.
        with contextlib.suppress(ChildExitError):
            self.child.send(request, descriptors)
        return pending

    def wait(self, last: Pending[Any] | None = None) -> None:
        """Wait for the reply to every request that has been sent, or only for those up to `last`."""
        while self._pending and (last is None or last in self._pending):
            pending = self._pending.popleft()
            request = self._unanswered = pending.request
            answer = self._receive(request)
            self._unanswered = None
            self._reads.update(answer.reads)
            if self.builds.error:
                raise self.builds.error
            self.observations.add(answer.observations)
            if isinstance(answer, RaisedException):
                error = self._exception_error(request, answer)
                error.raised_in = answer.frames[-1][0] if answer.frames else ""
                raise error if error.status == "compile_error" else error.at(*self._user_frame(answer.frames))
            if isinstance(request, Start):
                self.containment = answer.reply
            if answer.replaced and not self.is_reference:
                names = ", ".join(answer.replaced[:5])
                message = f"The solution replaced {names}. Leave clocks, comparisons and the harness alone."
                raise WorkerError("invalid", Code.TAMPERING, message)
            pending.reply = answer.reply
        if self._stops_when_idle:
            self.child.signal(signal.SIGSTOP)

    def answers(self) -> bool:
        """Wait until it has started, and return whether it is still alive."""
        with contextlib.suppress(WorkerError):
            self.ask(GetReservedBytes())
            return True
        return False

    def recovers(self) -> bool:
        """Pass over any failures that are still to come, and return whether it can take further requests."""
        if self._unanswered:
            return False
        settled = self.post(Settle())
        while self._pending:
            try:
                self.wait()
            except EvaluationError as error:
                if not isinstance(error, WorkerError) or error.is_fatal:
                    return False
        return hasattr(settled, "reply")

    def abort(self) -> str:
        """End a worker that hangs, and return its stack."""
        self.child.signal(signal.SIGABRT)
        with contextlib.suppress(ChildExitError, ChildTimeoutError, ValidationError):
            deadline = time.monotonic() + _ABORT_SECONDS
            self.child.receive(RaisedException, lambda: deadline, None)
        return self.child.output().partition("Fatal Python error")[2]

    def broken_reply(self, cause: str) -> WorkerError:
        return self._error(
            "crash", Code.CRASH, f"{self._subject} sent the harness a broken reply ({cause:.100})."
        )

    def _receive(self, request: Request[Reply]) -> Response[Reply] | RaisedException:
        def uncounted_seconds() -> float:
            return self.builds.seconds_waited + (self.pauser.seconds_lost if self.pauser else 0)

        start = time.monotonic() - uncounted_seconds()
        try:
            answer: Response[Reply] | RaisedException = self.child.receive(
                _answer_type(request.reply_type),
                lambda: start + self._limit(request) + uncounted_seconds(),
                self.pauser,
            )
        except ValidationError as error:
            raise self.broken_reply(error.errors()[0]["msg"]) from None
        except ChildTimeoutError:
            raise self._timeout_error(request) from None
        except ChildExitError as error:
            raise self.builds.error or self._exit_error(request, error) from None
        return answer

    def _limit(self, request: Request[Any]) -> float:
        return min(self.timeout, self.call_timeout) if isinstance(request, ModelCall) else self.timeout

    def _error(self, status: Status, code: Code, message: str, exception: str | None = None) -> WorkerError:
        return WorkerError("problem_error" if self.is_reference else status, code, message, exception)

    def _timeout_error(self, request: Request[Any]) -> WorkerError:
        megabytes = self.child.output_bytes / 1e6
        flood = f" It wrote {megabytes:.0f} MB of output." if megabytes > 1 else ""
        limit = self._limit(request)
        setting = "--timeout" if limit == self.timeout else "the policy's call_timeout"
        message = (
            f"{self._subject} was still {request.activity} after {limit:.4g} s.{flood} Look for an"
            f" endless loop or a deadlock, or raise {setting}."
        )
        return self._error("timeout", Code.TIMEOUT, message)

    def _exit_error(self, request: Request[Any], error: ChildExitError) -> WorkerError:
        if isinstance(request, Start):
            return WorkerError(
                "harness_error", Code.INTERNAL_ERROR, f"A new worker {error}.\n{self.child.output()}"
            )
        if limit := error.exceeded_limit:
            code = Code.OUT_OF_MEMORY if "memory" in limit else Code.RESOURCE_LIMIT
            return self._error("runtime_error", code, f"{self._subject} was stopped: {limit}.")
        output, _, stack = self.child.output().partition("Fatal Python error")
        frames = [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', stack)][::-1]
        last_output = f"\nIts last output: {output.strip()[-_MESSAGE_CHARS:]}" if output.strip() else ""
        message = f"{self._subject} {error} while {request.activity}{self._place(frames)}{last_output}"
        return self._error("crash", Code.CRASH, message).at(*self._user_frame(frames))

    def _exception_error(self, request: Request[Any], raised: RaisedException) -> WorkerError:
        kind, text = raised.type[:100], raised.message.strip()
        if _CUDA_ERROR.search(f"{kind} {text}"):
            # The other lines are the same advice every time.
            text = text.partition("\n")[0]
        summary = f"{kind}: {text[:_MESSAGE_CHARS]}" if text else kind
        diagnostics, package = self.builds.record.diagnostics, raised.missing_module or ""
        if isinstance(request, Start) and _OUT_OF_MEMORY.search(summary):
            message = f"There is no memory left for a worker ({summary}). End the programs that hold it."
            return WorkerError("not_run", Code.OUT_OF_MEMORY, message)
        if isinstance(request, Start):
            return WorkerError("harness_error", Code.INTERNAL_ERROR, f"A worker couldn't start: {summary}")
        if diagnostics and (raised.from_build or self.builds.last_failed):
            return self._error("compile_error", Code.COMPILE_ERROR, str(diagnostics[0]), kind)
        if kind == "CompileError":
            return self._error("compile_error", Code.COMPILE_ERROR, text[:_MESSAGE_CHARS], kind)
        if kind == "MissingToolError":
            return self._error("not_run", Code.MISSING_TOOL, text[:_MESSAGE_CHARS], kind)
        if kind == "MissingNameError":
            message = f"{self._subject} defines no {text}. Add it at the top level of the file."
            return self._error("compile_error", Code.MISSING_MODEL, message, kind)
        if raised.wanted_gpu:
            return WorkerError(
                "not_run", Code.NO_GPU, f"{self._subject} needs a GPU, and has none here.", kind
            )
        # A dotted name is missing from a package that is installed, unless that is NVIDIA's namespace.
        is_installable = package in _KERNEL_LIBRARIES or package.rpartition(".")[0] == "cuda"
        if package and (self.is_reference or is_installable):
            message = f"{self._subject} imports {package}, which isn't installed. Install it."
            return self._error("not_run", Code.MISSING_TOOL, message, kind)
        message = f"{self._subject} raised {summary}\nwhile {request.activity}{self._place(raised.frames)}"
        if _OUT_OF_MEMORY.search(summary):
            return self._error("runtime_error", Code.OUT_OF_MEMORY, message, kind)
        if _CUDA_ERROR.search(summary):
            return self._error("runtime_error", Code.CUDA_ERROR, message, kind)
        if kind == "SystemExit":
            return self._error("crash", Code.CRASH, message, kind)
        code = Code.IMPORT_FAILED if isinstance(request, Load) else Code.EXCEPTION
        error = self._error("runtime_error", code, message, kind)
        if raised.compiler_message and not self.is_reference:
            file, line = self._user_frame(raised.frames)
            error.diagnostic = Diagnostic(
                file, line, raised.compiler_message.strip()[:_MESSAGE_CHARS], self._source_line(file, line)
            )
        return error

    def _user_frame(self, frames: Sequence[tuple[str, int]]) -> tuple[str | None, int | None]:
        """Return the innermost frame that lies in one of the user's files."""
        for file, number in reversed(frames):
            if file in self._files and 0 < number <= self._files[file].count("\n") + 1:
                return file, number
        return None, None

    def _place(self, frames: Sequence[tuple[str, int]]) -> str:
        file, number = self._user_frame(frames)
        return f", at {file}:{number}:\n    {self._source_line(file, number)}" if file else "."

    def _source_line(self, file: str | None, number: int | None) -> str | None:
        return self._files[file].split("\n")[number - 1].strip()[:200] if file and number else None
