"""Compiles translated kernels, and keeps them in a folder."""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from harness.emulator import native
from harness.emulator.protocol import EmulatorTools
from harness.emulator.ptx import UnsupportedError
from harness.emulator.translate import Translation
from harness.spec.sources import digest

# Optimising a longer kernel takes more time than it saves, until it has run this many threads.
_MAX_OPTIMISED_SITES, _MANY_THREADS = 2500, 300_000
_FLAGS = (
    "-x c -shared -fPIC -w -pipe -nostdlib -fno-plt -fwrapv -fno-strict-aliasing -ffp-contract=off"
    " -fno-math-errno -march=native"
)


class KernelCompiler:
    def __init__(self, tools: EmulatorTools) -> None:
        self._tools = tools
        self._threads: Counter[str] = Counter()
        self._loaded: dict[tuple[str, str], ctypes.CDLL] = {}

    @functools.cached_property
    def folder(self) -> Path:
        return Path(tempfile.mkdtemp())

    def load(self, translation: Translation, threads: int) -> ctypes.CDLL:
        self._threads[translation.source] += threads
        is_short = len(translation.sites) < _MAX_OPTIMISED_SITES
        key = (
            translation.source,
            "-O1" if is_short or self._threads[translation.source] > _MANY_THREADS else "-O0",
        )
        if key not in self._loaded:
            path = self.folder / f"{digest(*key, _FLAGS, self._tools.library.name, _cpu_features())}.so"
            if not path.exists():
                self._compile(*key, path)
            self._loaded[key] = ctypes.CDLL(str(path))
        return self._loaded[key]

    def _compile(self, source: str, level: str, path: Path) -> None:
        draft = path.with_suffix(f".{os.getpid()}")
        command = [
            self._tools.compiler,
            *_FLAGS.split(),
            level,
            f"-I{native.FOLDER}",
            "-",
            f"-o{draft}",
            "-lgcc",
        ]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        if done.returncode:
            raise UnsupportedError(
                f"a form of an instruction, for which its compiler says {done.stderr[:300]!r}"
            )
        draft.replace(path)


@functools.cache
def _cpu_features() -> str:
    """A cache may move between machines, and virtual processors of one name differ."""
    return "".join(re.findall(r"(?m)^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:1])
