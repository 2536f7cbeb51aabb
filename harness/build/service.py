"""The judge's side of building: computes keys, keeps the cache, and starts builders."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import device
from harness.build.cache import Cache, size_cap
from harness.build.request import Outcome, Request
from harness.build.slim.kit import Kit, kit_for
from harness.build.toolchain import Toolchain
from harness.calm import Brake
from harness.policy import Policy
from harness.result import Stop
from harness.storage import cache_root, locked
from harness.userfile import digest
from harness.worker.child import ChildEnded, TimedOut
from harness.worker.spawner import Spawner

Progress = Callable[[str], None]
_KIT_SECONDS = 1800


@dataclass(frozen=True)
class Built:
    outcome: Outcome
    library: bytes
    cached: bool
    # Without the one-time building of the kit, and without standing still for timings.
    seconds: float
    key: str
    # What a slim library needs beside it.
    glue: Path


@functools.cache
def _code_digest() -> str:
    return digest(*(path.read_text() for path in sorted(Path(__file__).parent.rglob("*.py"))))


class BuildService:
    def __init__(self, toolchain: Toolchain, spawner: Spawner) -> None:
        self.toolchain, self._spawner = toolchain, spawner
        self.cache = Cache(cache_root() / "builds", size_cap())
        self._kit = kit_for(toolchain, cache_root())
        self._kit_failure: str | None = None
        toolchain.link_libraries()

    def aim_at(self, archs: str) -> None:
        """Builds for another machine's GPUs from now on."""
        self.toolchain = dataclasses.replace(self.toolchain, archs=archs)

    def build(self, request: Request, policy: Policy, progress: Progress) -> Built:
        """Raises Stop where no compiler's answer can be had."""
        if lack := self.toolchain.lack(request.with_cuda):
            raise Stop("not_run", "missing_tool", lack)
        kit = "the policy asks for the real headers" if policy.build.path == "stock" else self.kit(progress)
        started = time.time()
        key = self._key(request, kit)
        if entry := self.cache.load(key):
            return Built(*entry, True, time.time() - started, key, self._kit.glue)
        progress(f"building {request.name}")
        outcome, library, stood_still = self._run_builder(request, kit, policy, progress)
        if outcome.environment_failure:
            message = (
                f"This machine failed the build: {outcome.environment_failure}. Mend that and run again."
            )
            raise Stop("harness_error", "build_environment", message)
        if self._is_repeatable(request, outcome):
            self.cache.store(key, outcome, library, started)
        return Built(outcome, library, False, time.time() - started - stood_still, key, self._kit.glue)

    def _key(self, request: Request, kit: Kit | str) -> str:
        text = request.canonical()
        processor = device.cpu().name if "native" in " ".join(request.cflags + request.cuda_cflags) else ""
        way = kit.folder.name if isinstance(kit, Kit) else "stock"
        return digest(text, way, processor, self.toolchain.archs, self.toolchain.fingerprint, _code_digest())

    def _is_repeatable(self, request: Request, outcome: Outcome) -> bool:
        if outcome.exception is None:
            # A solution could change a file of its own between its being compiled and being hashed.
            return not any(Path(path).is_relative_to(self._spawner.scratch) for path in outcome.dependencies)
        # A failed compiler lists no dependencies, and a missing file may yet appear.
        reads_more = request.environment.keys() - {"TORCH_CUDA_ARCH_LIST"} or any(
            map(os.path.isabs, request.include_paths)
        )
        reads_more = reads_more or "/" in "".join(request.cflags + request.cuda_cflags)
        reads_more = reads_more or any(
            'include "/' in text or "include </" in text for text in request.files.values()
        )
        return not reads_more and all(
            error.file in request.files and not error.is_missing_file for error in outcome.errors
        )

    def _run_builder(
        self, request: Request, kit: Kit | str, policy: Policy, progress: Progress
    ) -> tuple[Outcome, bytes, float]:
        """Gives too how long it stood still."""
        deadline = time.monotonic() + policy.build.timeout
        preload = kit if isinstance(kit, Kit) else None
        with (
            contextlib.closing(self._spawner.spawn("builder", policy.limits, kit=preload)) as child,
            contextlib.closing(Brake(child.signal, progress)) as brake,
        ):
            receive = functools.partial(child.receive, lambda: deadline + brake.seconds_lost, brake.give_way)
            try:
                child.send((request, self.toolchain, kit))
                while "outcome" not in (reply := receive()):
                    if "stock" in reply:
                        progress(f"building {request.name} over the real headers, since {reply['stock']}")
                return (
                    Outcome.from_dict(reply["outcome"]),
                    child.channel.take_attachment(),
                    brake.seconds_lost,
                )
            except TimedOut:
                message = (
                    f"The build took over {policy.build.timeout:g} s. Simplify it, or raise build.timeout."
                )
                raise Stop("timeout", "build_timeout", message) from None
            except ChildEnded as ended:
                if ended.limit:
                    raise Stop(
                        "compile_error", "resource_limit", f"The build was stopped: {ended.limit}."
                    ) from None
                raise Stop(
                    "harness_error", "internal_error", f"The builder {ended}.\n{child.output()}"
                ) from None

    def kit(self, progress: Progress) -> Kit | str:
        """The kit, built now if need be, or the reason why there is none."""
        if not self._kit.is_whole() and self._kit_failure is None:
            progress("preparing the slim headers, once for this toolchain (a minute or two)")
            try:
                self._kit.folder.parent.mkdir(parents=True, exist_ok=True)
                with locked(self._kit.folder.parent):
                    self._kit_failure = None if self._kit.is_whole() else self._build_kit()
            except (OSError, ChildEnded, TimedOut) as error:
                self._kit_failure = str(error)
        return (
            self._kit
            if self._kit.is_whole()
            else f"the slim headers couldn't be prepared: {self._kit_failure}"
        )

    def _build_kit(self) -> str | None:
        deadline = time.monotonic() + _KIT_SECONDS
        with contextlib.closing(self._spawner.spawn("kit")) as child:
            child.send((self._kit, self.toolchain))
            failure: str | None = child.receive(lambda: deadline)["failure"]
            return failure
