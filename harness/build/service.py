"""The judge's side of building. It answers workers' requests from the cache, or starts a builder."""

import contextlib
import contextvars
import dataclasses
import functools
import json
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from harness import targets
from harness.build.cache import BuildCache, Kit, kit_for, size_cap
from harness.build.diagnostics import CompilerError
from harness.build.emulator import libraries_folder
from harness.build.locate import load_error_diagnostic, to_diagnostic
from harness.build.protocol import BuildOutcome, BuildRequest, BuildResponse, LoadFailure, StockFallback
from harness.build.slim.kit import preload
from harness.build.toolchain import COMPILER_VARIABLES, Toolchain
from harness.process import cancellation
from harness.process.channel import Channel
from harness.process.child import ChildExitError, ChildTimeoutError, ForkRequest, ForkServer
from harness.process.flocks import locked
from harness.process.locks import BuildPauser
from harness.process.view import View
from harness.results.codes import Code
from harness.results.schema import Build, Diagnostic, EvaluationError
from harness.results.storage import cache_root
from harness.spec.environment import passed_variables
from harness.spec.job import Progress
from harness.spec.policy import Policy
from harness.spec.sources import digest

# The fork server imports this, so that a builder starts at once.
BUILDER_MODULE = "harness.build.builder"
# Builds don't count against a solution's timeout, so their number has a limit.
MAX_BUILDS = 64
_KIT_SECONDS = 1800


@dataclass(frozen=True)
class FinishedBuild:
    outcome: BuildOutcome
    library: bytes
    cached: bool
    # This leaves out building the kit, and pauses for other processes' timings.
    seconds: float
    key: str
    # The library that a slim build links to.
    glue: Path


@functools.cache
def _code_digest() -> str:
    files = (path for path in sorted(Path(__file__).parent.rglob("*.*")) if path.suffix != ".pyc")
    return digest(*(path.read_text("utf-8") for path in files))


class BuildService:
    """Builds requests for one toolchain. Any thread may call it."""

    def __init__(self, toolchain: Toolchain, fork_server: ForkServer) -> None:
        self.toolchain, self._fork_server = toolchain, fork_server
        self.cache = BuildCache(cache_root() / "builds", size_cap())
        self._kit = kit_for(toolchain)
        self._kit_failure: str | None = None
        self._has_used_kit = False
        # What workers and builders read of the cache.
        self.shared_folders = self._kit.folder.parent, toolchain.library_links, libraries_folder()
        with contextlib.suppress(OSError):
            self._kit.folder.parent.mkdir(parents=True, exist_ok=True)
        toolchain.link_libraries()

    def set_architectures(self, judge: Toolchain) -> None:
        """Build for another machine's GPUs from now on."""
        self.toolchain = dataclasses.replace(
            self.toolchain, archs=judge.archs, native_archs=judge.native_archs, has_gpus=judge.has_gpus
        )

    def build(
        self,
        request: BuildRequest,
        policy: Policy,
        progress: Progress,
        view: View | None = None,
    ) -> FinishedBuild:
        """Return the compilers' answer, which may be an error. Raise EvaluationError if there is none."""
        if missing := self.toolchain.missing_tool(request.with_cuda):
            raise EvaluationError("not_run", Code.MISSING_TOOL, missing)
        # A build that is made ahead must suit the emulator, where that will run it.
        keeps_ptx = request.with_cuda and (request.keeps_ptx or not self.toolchain.has_gpus)
        request = dataclasses.replace(request, keeps_ptx=keeps_ptx)
        kit = "the policy asks for the real headers" if policy.build.path == "stock" else self.kit(progress)
        started = time.time()
        key = self._key(request, kit, policy)
        if entry := self.cache.load(key):
            return FinishedBuild(*entry, True, time.time() - started, key, self._kit.glue)
        progress(f"building {request.name}")
        outcome, library, paused = self._run_builder(request, kit, policy, progress, view)
        if outcome.missing_tool:
            raise EvaluationError("not_run", Code.MISSING_TOOL, outcome.missing_tool)
        if outcome.environment_failure:
            message = f"This machine failed the build: {outcome.environment_failure}. Fix that and run again."
            raise EvaluationError("harness_error", Code.BUILD_ENVIRONMENT, message)
        if self._is_repeatable(request, outcome):
            self.cache.store(key, outcome, library, started)
        return FinishedBuild(outcome, library, False, time.time() - started - paused, key, self._kit.glue)

    def _key(self, request: BuildRequest, kit: Kit | str, policy: Policy) -> str:
        flags = " ".join(request.cflags + request.cuda_cflags)
        return digest(
            json.dumps(passed_variables(policy), sort_keys=True),
            json.dumps(vars(request), sort_keys=True),
            kit.folder.name if isinstance(kit, Kit) else "stock",
            targets.cpu().name if re.search(r"-m\w+=native", flags) else "",
            *self.toolchain.native_archs,
            self.toolchain.archs,
            self.toolchain.fingerprint,
            _code_digest(),
        )

    def _is_repeatable(self, request: BuildRequest, outcome: BuildOutcome) -> bool:
        if outcome.exception is None:
            # A solution could change a file of its own after it was compiled and before it is hashed.
            return not any(
                Path(path).is_relative_to(self._fork_server.scratch) for path in outcome.dependencies
            )
        # A compiler that fails lists no dependencies, and a missing file may appear later.
        may_read_other_files = (
            request.environment.keys() - {"TORCH_CUDA_ARCH_LIST"}
            or any(map(os.path.isabs, request.include_paths))
            or "/" in "".join(request.cflags + request.cuda_cflags)
            or any('include "/' in text or "include </" in text for text in request.files.values())
        )
        return not may_read_other_files and all(
            error.file in request.files and not error.is_missing_file for error in outcome.errors
        )

    def _run_builder(
        self,
        request: BuildRequest,
        kit: Kit | str,
        policy: Policy,
        progress: Progress,
        view: View | None,
    ) -> tuple[BuildOutcome, bytes, float]:
        """Return the outcome, the library, and the seconds for which the builder was paused."""
        deadline = time.monotonic() + policy.build.timeout
        preloads = [functools.partial(preload, kit)] if isinstance(kit, Kit) else []
        fork_request = ForkRequest(f"{BUILDER_MODULE}:main", policy.limits, preloads)
        with (
            contextlib.closing(self._fork_server.fork(fork_request)) as builder,
            contextlib.closing(BuildPauser(builder.signal, progress)) as pauser,
        ):
            try:
                builder.send((request, self.toolchain, kit, passed_variables(policy), view))
                while True:
                    reply: BuildOutcome | StockFallback = builder.receive(
                        BuildOutcome | StockFallback, lambda: deadline + pauser.seconds_lost, pauser
                    )
                    if isinstance(reply, BuildOutcome):
                        return reply, builder.channel.take_attachment(), pauser.seconds_lost
                    progress(f"building {request.name} over the real headers, since {reply.stock_reason}")
            except ChildTimeoutError:
                message = (
                    f"The build took over {policy.build.timeout:g} s. Simplify it, or raise build.timeout."
                )
                raise EvaluationError("timeout", Code.BUILD_TIMEOUT, message) from None
            except ChildExitError as error:
                if error.exceeded_limit:
                    message = f"The build was stopped: {error.exceeded_limit}."
                    raise EvaluationError("compile_error", Code.RESOURCE_LIMIT, message) from None
                message = f"The builder {error}.\n{builder.output()}"
                raise EvaluationError("harness_error", Code.INTERNAL_ERROR, message) from None

    def kit(self, progress: Progress) -> Kit | str:
        """Return the kit, after building it if necessary, or else the reason why there is none."""
        if self._kit.is_whole():
            self._has_used_kit = True
            return self._kit
        if self._has_used_kit:
            # The fork server has the damaged library mapped, and so has every process forked from it.
            self._has_used_kit = False
            self._fork_server.restart()
            message = (
                "The slim headers' files changed while they were in use. Run again, which rebuilds them."
            )
            raise EvaluationError("harness_error", Code.BUILD_ENVIRONMENT, message)
        if self._kit_failure is None:
            progress("preparing the slim headers, once for this toolchain (a minute on two cores)")
            try:
                self._kit_failure = self._build_kit_or_wait()
            except (OSError, ChildExitError, ChildTimeoutError) as error:
                self._kit_failure = str(error)
        self._has_used_kit = self._kit.is_whole()
        return (
            self._kit if self._has_used_kit else f"the slim headers couldn't be prepared: {self._kit_failure}"
        )

    def _build_kit_or_wait(self) -> str | None:
        """Poll for another run's kit, since that run may be suspended while it holds the lock."""
        self._kit.folder.parent.mkdir(parents=True, exist_ok=True)
        while not self._kit.is_whole():
            with locked(self._kit.folder.parent, wait=False) as is_held:
                if is_held and not self._kit.is_whole():
                    return self._build_kit()
            cancellation.raise_if_cancelled()
            time.sleep(cancellation.POLL_SECONDS)
        return None

    def _build_kit(self) -> str | None:
        deadline = time.monotonic() + _KIT_SECONDS
        with contextlib.closing(self._fork_server.fork(ForkRequest(f"{preload.__module__}:main"))) as child:
            child.send((self._kit, self.toolchain))
            failure: str | None = child.receive(str | None, lambda: deadline)
            return failure


class BuildSession:
    """Answers one worker's build requests on a thread, whenever they come, and keeps a record of them."""

    def __init__(self, channel: Channel) -> None:
        self.record = Build()
        self.used_cuda = False
        # The files that builders read by themselves.
        self.dependencies: set[str] = set()
        self.last_failed = False
        # Why a build got no answer. This decides the verdict even if the solution catches the exception.
        self.error: EvaluationError | None = None
        self._channel = channel
        self._compiled: dict[str, str] = {}
        self._waited = 0.0
        self._busy_since: float | None = None
        self._is_serving = False

    def start(self, build: Callable[[BuildRequest], FinishedBuild], user_files: dict[Path, str]) -> None:
        self._build, self._user_files = build, user_files
        if not self._is_serving:
            self._is_serving = True
            threading.Thread(target=contextvars.copy_context().run, args=(self._serve,), daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return self._busy_since is not None

    @property
    def seconds_waited(self) -> float:
        since = self._busy_since
        return self._waited + (0 if since is None else time.monotonic() - since)

    def locate(self, file: str, line: int) -> Diagnostic:
        """Find a compiled line in the user's own files. `file` starts with the name of its library."""
        return to_diagnostic(CompilerError(file, line, ""), self._compiled, self._user_files)

    def _serve(self) -> None:
        with (
            contextlib.suppress(EOFError, OSError, ValueError, cancellation.Cancelled),
            contextlib.closing(self._channel),
        ):
            while True:
                try:
                    message = self._channel.receive_json(BuildRequest | LoadFailure)
                except ValidationError:
                    self._channel.send_pickled(_refusal("names, sources and flags must be strings"))
                    continue
                started = self._busy_since = time.monotonic()
                response, library = self._answer(message)
                self._waited += time.monotonic() - started
                self._busy_since = None
                self._channel.send_pickled(response, library)

    def _answer(self, message: BuildRequest | LoadFailure) -> tuple[BuildResponse, bytes]:
        if isinstance(message, LoadFailure):
            self.last_failed = True
            self.record.diagnostics.append(load_error_diagnostic(message.message, self._user_files))
            return BuildResponse(), b""
        if reason := _why_unsafe(message):
            return _refusal(reason), b""
        self.used_cuda |= message.with_cuda
        try:
            if self.record.count >= MAX_BUILDS:
                advice = f"The solution asked for over {MAX_BUILDS} builds. Build once, and reuse the module."
                raise EvaluationError("invalid", Code.RESOURCE_LIMIT, advice)
            build = self._build(message)
        except EvaluationError as error:
            self.error = error
        except Exception as error:
            cause = f"Building failed in the harness: {error!r}"
            self.error = EvaluationError("harness_error", Code.INTERNAL_ERROR, cause)
        else:
            self._record(message, build)
            return BuildResponse(build.outcome.exception, build.glue), build.library
        return BuildResponse(("RuntimeError", str(self.error))), b""

    def _record(self, request: BuildRequest, build: FinishedBuild) -> None:
        record, outcome = self.record, build.outcome
        # Of several builds, the one with the slowest path is reported.
        order = (None, "cache", "slim", "stock")
        record.path = max(record.path, "cache" if build.cached else outcome.path, key=order.index)
        record.reason = record.reason or outcome.reason
        record.seconds = (record.seconds or 0) + build.seconds
        record.count += 1
        self._compiled |= {f"{request.name}/{name}": text for name, text in request.files.items()}
        record.keys.append(build.key)
        self.dependencies |= set(outcome.dependencies)
        record.kernels += outcome.kernels
        found = (to_diagnostic(error, request.files, self._user_files) for error in outcome.errors)
        record.diagnostics += [each for each in dict.fromkeys(found) if each not in record.diagnostics]
        self.last_failed = outcome.exception is not None


def _why_unsafe(request: BuildRequest) -> str | None:
    """Return why a request must be refused. It comes from untrusted code, and may hold anything."""
    if any(os.path.isabs(path) or ".." in path.split("/") for path in request.files):
        return "a source lies outside the build's folder"
    if set(request.sources) - set(request.files) or set(request.environment) - set(COMPILER_VARIABLES):
        return "the request names a source or a variable that it may not"
    return None


def _refusal(reason: str) -> BuildResponse:
    return BuildResponse(("TypeError", f"load_inline: {reason}"))
