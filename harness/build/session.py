"""Answers one worker's build requests, whenever they come, and keeps the account of them."""

import contextlib
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.build.diagnostics import MAX_MESSAGE_CHARS, demangled
from harness.build.locate import to_diagnostic
from harness.build.request import Request
from harness.build.service import Built
from harness.result import Build, Diagnostic, Stop
from harness.worker.channel import Channel

# Builds don't count against a solution's time, so their number has a limit.
MAX_BUILDS = 64


class BuildSession:
    def __init__(
        self, channel: Channel, build: Callable[[Request], Built], user_files: dict[Path, str]
    ) -> None:
        self.record = Build()
        self.used_cuda = False
        self.last_failed = False
        # Why a build got no answer. It decides the verdict even where the solution catches the error.
        self.stop: Stop | None = None
        self._channel, self._build, self._user_files = channel, build, user_files
        self._waited = 0.0
        self._busy_since: float | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return self._busy_since is not None

    @property
    def seconds_waited(self) -> float:
        since = self._busy_since
        return self._waited + (0 if since is None else time.monotonic() - since)

    def _serve(self) -> None:
        with contextlib.suppress(EOFError, OSError, ValueError), contextlib.closing(self._channel):
            while True:
                message = self._channel.receive_json()
                started = self._busy_since = time.monotonic()
                exception, built = self._answer(message)
                self._waited += time.monotonic() - started
                self._busy_since = None
                self._channel.send_pickled((exception, built and built.glue), built.library if built else b"")

    def _answer(self, message: dict[str, Any]) -> tuple[tuple[str, str] | None, Built | None]:
        if "load_error" in message:
            self._record_load_error(str(message["load_error"]))
            return None, None
        try:
            request = Request.checked(message)
        except (TypeError, ValueError) as error:
            return ("TypeError", f"load_inline: {error}"), None
        self.used_cuda |= request.with_cuda
        try:
            if self.record.count >= MAX_BUILDS:
                raise Stop(
                    "invalid",
                    "resource_limit",
                    f"It asked for over {MAX_BUILDS} builds. Build once and reuse the module.",
                )
            built = self._build(request)
        except Stop as stop:
            self.stop = stop
        except Exception as error:
            self.stop = Stop("harness_error", "internal_error", f"Building failed in the harness: {error!r}")
        else:
            self._record(request, built)
            return built.outcome.exception, built
        return ("RuntimeError", str(self.stop)), None

    def _record(self, request: Request, built: Built) -> None:
        record, outcome = self.record, built.outcome
        # Of several builds, the slowest way is the one reported.
        order = (None, "cache", "slim", "stock")
        record.path = max(record.path, "cache" if built.cached else outcome.path, key=order.index)
        record.reason = record.reason or outcome.reason
        record.seconds = (record.seconds or 0) + built.seconds
        record.count += 1
        record.keys.append(built.key)
        record.kernels += outcome.kernels
        found = (to_diagnostic(error, request.files, self._user_files) for error in outcome.errors)
        record.diagnostics += [
            diagnostic for diagnostic in dict.fromkeys(found) if diagnostic not in record.diagnostics
        ]
        self.last_failed = outcome.exception is not None

    def _record_load_error(self, text: str) -> None:
        """The linker leaves a shared library's missing symbols to be found when it is loaded."""
        self.last_failed = True
        symbol = re.search(r"undefined symbol: (\w+)", text)
        if not symbol:
            self.record.diagnostics.append(
                Diagnostic(None, None, f"the library can't be loaded: {text[-MAX_MESSAGE_CHARS:]}")
            )
            return
        (name,) = demangled([symbol[1]])
        message = (
            f"undefined symbol {name}: it is declared, but no source or library defines it with these"
            " parameters"
        )
        call = re.compile(rf"\b{re.escape(re.split(r'[(<]', name)[0].rpartition('::')[2])}\s*[(<]")
        places = (
            Diagnostic(str(path), number, message, line.strip()[:200])
            for path, source in self._user_files.items()
            for number, line in enumerate(source.split("\n"), 1)
            if call.search(line) and line.rstrip("\"'), ").endswith(";")
        )
        self.record.diagnostics.append(next(places, Diagnostic(None, None, message)))
