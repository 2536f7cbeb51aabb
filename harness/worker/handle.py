"""The judge's handle on a model's worker: asks, waits, and turns what goes wrong into a status."""

import contextlib
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.build.request import Request
from harness.build.service import Built
from harness.build.session import BuildSession
from harness.result import Status, Stop
from harness.worker.child import Child, ChildEnded, TimedOut

# Without one of these the machine lacks something, and the solution isn't at fault.
_KERNEL_LIBRARIES = ("triton", "cupy", "tilelang", "cutlass", "numba", "cuda", "helion")
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|MemoryError|can't allocate memory|bad_alloc|CUDA error: out of memory"
    r"|_STATUS_ALLOC_FAILED"
)
_CUDA_ERROR = re.compile(
    r"CUDA error|AcceleratorError|CUBLAS_STATUS_EXECUTION_FAILED|CUDNN_STATUS_EXECUTION_FAILED"
)
_ACTIVITIES = {"load": "being imported", "construct": "being constructed", "start": "starting"}
_MESSAGE_CHARS = 800
# These may take long, and leave no work on the device that outlasts a pause.
_HOST_OPERATIONS = {"start", "load_libraries", "load", "construct", "start_profiler"}


class Fault(Stop):
    """A worker's operation failed."""

    def __init__(self, status: Status, code: str, message: str, exception: str | None = None) -> None:
        super().__init__(status, code, message)
        self.exception = exception

    @property
    def is_fatal(self) -> bool:
        """Whether the worker can't be asked again."""
        return self.exception is None or self.finding.code == "cuda_error"


class Worker:
    def __init__(
        self,
        child: Child,
        is_reference: bool,
        files: dict[Path, str],
        build: Callable[[Request], Built],
        timeout: float,
    ) -> None:
        self.child, self.is_reference, self.timeout = child, is_reference, timeout
        self.builds = BuildSession(child.builds, build, files)
        self.containment: dict[str, bool] | None = None
        self._files = {str(path): text for path, text in files.items()}
        self._subject = "The reference" if is_reference else "The solution"
        self._asked: list[str] = []
        self._awaited: str | None = None
        self._pauses = False
        # Lets another judge time, and tells how long that and other judges' work have taken.
        self.give_way: Callable[[], None] | None = None
        self.seconds_lost: Callable[[], float] = lambda: 0.0

    @contextlib.contextmanager
    def paused_when_idle(self) -> Iterator[None]:
        """Its processes are stopped whenever it has nothing to answer."""
        self._pauses = True
        self.child.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._pauses = False
            self.child.signal(signal.SIGCONT)

    @property
    def is_idle(self) -> bool:
        return not self._asked

    @property
    def can_stand_still(self) -> bool:
        """Whether stopping its processes now would leave the device idle."""
        return self.builds.is_busy or {*self._asked, self._awaited} - {None} <= _HOST_OPERATIONS

    def close(self) -> None:
        if self.give_way and not self.can_stand_still:
            self.child.end()
        self._asked, self._awaited = [], None
        self.child.close()

    def ask(self, operation: str, descriptors: Sequence[int] = (), **arguments: Any) -> dict[str, Any]:
        self.post(operation, descriptors, **arguments)
        return self.collect()

    def post(self, operation: str, descriptors: Sequence[int] = (), **arguments: Any) -> None:
        """Asks without waiting. Operations run in order."""
        if self.give_way:
            self.give_way()
        self._asked.append(operation)
        if self._pauses:
            self.child.signal(signal.SIGCONT)
        # If it has ended, `collect` finds out why.
        with contextlib.suppress(ChildEnded):
            self.child.send((operation, arguments), descriptors)

    def collect(self) -> dict[str, Any]:
        """Waits for all that was posted, and gives the last reply."""
        reply: dict[str, Any] = {}
        while self._asked:
            operation = self._awaited = self._asked.pop(0)
            with self.reading():
                reply = self._receive(operation)
                self._awaited = None
                if self.builds.stop:
                    raise self.builds.stop
                if "error" in reply:
                    fault = self._failure(operation, reply["error"])
                    raise (
                        fault
                        if fault.status == "compile_error"
                        else fault.at(*self._frame(reply["error"]["frames"]))
                    )
                if operation == "start":
                    self.containment = reply["containment"]
                if reply["replaced"] and not self.is_reference:
                    names = ", ".join(reply["replaced"][:5])
                    raise Fault(
                        "invalid",
                        "tampering",
                        f"The solution replaced {names}. Leave clocks, comparisons and the harness alone.",
                    )
        if self._pauses:
            self.child.signal(signal.SIGSTOP)
        return reply

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """For code that takes a reply apart. A solution can write anything to its socket."""
        try:
            yield
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            raise self._fault(
                "crash", "crash", f"{self._subject} sent the harness a broken reply ({error!r:.100})."
            ) from None

    def _receive(self, operation: str) -> dict[str, Any]:
        def excused() -> float:
            return self.builds.seconds_waited + self.seconds_lost()

        start = time.monotonic() - excused()
        activity = _ACTIVITIES.get(operation, "running")
        try:
            return self.child.receive(lambda: start + self.timeout + excused(), self.give_way)
        except TimedOut:
            flood = f" It wrote {self.child.output_bytes / 1e6:.0f} MB of output." * (
                self.child.output_bytes > 1e6
            )
            message = (
                f"{self._subject} was still {activity} after {self.timeout:g} s.{flood} Look for an endless"
                " loop or a deadlock, or raise --timeout."
            )
            raise self._fault("timeout", "timeout", message) from None
        except ChildEnded as ended:
            if self.builds.stop:
                raise self.builds.stop from None
            if operation == "start":
                raise Fault(
                    "harness_error", "internal_error", f"A new worker {ended}.\n{self.child.output()}"
                ) from None
            if ended.limit:
                code = "out_of_memory" if "memory" in ended.limit else "resource_limit"
                raise self._fault(
                    "runtime_error", code, f"{self._subject} was stopped: {ended.limit}."
                ) from None
            output, _, stack = self.child.output().partition("Fatal Python error")
            frames = [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', stack)][::-1]
            said = f"\nIts last output: {output.strip()[-_MESSAGE_CHARS:]}" if output.strip() else ""
            raise self._fault(
                "crash", "crash", f"{self._subject} {ended} while {activity}{self._place(frames)}{said}"
            ).at(*self._frame(frames)) from None

    def _fault(self, status: Status, code: str, message: str, exception: str | None = None) -> Fault:
        return Fault("problem_error" if self.is_reference else status, code, message, exception)

    def _failure(self, operation: str, error: dict[str, Any]) -> Fault:
        kind, text = str(error["type"])[:100], str(error["message"]).strip()
        if _CUDA_ERROR.search(f"{kind} {text}"):
            # The rest is the same advice every time.
            text = text.partition("\n")[0]
        raised = f"{kind}: {text[:_MESSAGE_CHARS]}" if text else kind
        if operation == "start":
            return Fault("harness_error", "internal_error", f"A worker couldn't start: {raised}")
        if self.builds.record.diagnostics and (error["from_build"] or self.builds.last_failed):
            return self._fault("compile_error", "compile_error", str(self.builds.record.diagnostics[0]), kind)
        if kind == "MissingName":
            return self._fault(
                "compile_error",
                "missing_model",
                f"{self._subject} defines no {text}. Add it at the top level of the file.",
                kind,
            )
        message = (
            f"{self._subject} raised {raised}\nwhile"
            f" {_ACTIVITIES.get(operation, 'running')}{self._place(error['frames'])}"
        )
        package = str(error["module"] or "").partition(".")[0]
        if error["wanted_gpu"]:
            return Fault("not_run", "no_gpu", f"{self._subject} needs a GPU, and has none here.", kind)
        if package and (self.is_reference or package in _KERNEL_LIBRARIES):
            return self._fault(
                "not_run",
                "missing_tool",
                f"{self._subject} imports {package}, which isn't installed. Install it.",
                kind,
            )
        if _OUT_OF_MEMORY.search(raised):
            return self._fault("runtime_error", "out_of_memory", message, kind)
        if _CUDA_ERROR.search(raised):
            return self._fault("runtime_error", "cuda_error", message, kind)
        if kind == "SystemExit":
            return self._fault("crash", "crash", message, kind)
        return self._fault(
            "runtime_error", "import_failed" if operation == "load" else "exception", message, kind
        )

    def _frame(self, frames: Sequence[tuple[str, int]]) -> tuple[str | None, int | None]:
        """The innermost one that is the user's."""
        for file, number in reversed(frames):
            if file in self._files and 0 < number <= self._files[file].count("\n") + 1:
                return file, number
        return None, None

    def _place(self, frames: Sequence[tuple[str, int]]) -> str:
        file, number = self._frame(frames)
        if not (file and number):
            return "."
        line = self._files[file].split("\n")[number - 1]
        return f", at {file}:{number}:\n    {line.strip()[:200]}"
