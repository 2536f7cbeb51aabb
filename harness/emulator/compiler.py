"""Compiles translated kernels, and keeps them in a folder."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

from harness import targets
from harness.emulator import native
from harness.emulator.protocol import EmulatorTools
from harness.emulator.ptx import UnsupportedError
from harness.emulator.translate import Translation
from harness.spec.sources import digest

# Optimising a longer kernel takes more time than it saves.
_MAX_OPTIMISED_SITES = 2500
_FLAGS = (
    "-x c -shared -fPIC -w -pipe -nostdlib -fno-plt -fwrapv -fno-strict-aliasing -ffp-contract=off"
    " -fno-math-errno -march=native"
)


class KernelCompiler:
    def __init__(self, tools: EmulatorTools) -> None:
        self._tools = tools
        self._loaded: dict[tuple[str, str], ctypes.CDLL] = {}

    @functools.cached_property
    def folder(self) -> Path:
        return Path(tempfile.mkdtemp())

    def load(self, translation: Translation) -> ctypes.CDLL:
        key = translation.source, "-O1" if len(translation.sites) < _MAX_OPTIMISED_SITES else "-O0"
        if key not in self._loaded:
            path = self.folder / f"{digest(*key, _FLAGS, self._tools.library.name, targets.cpu().name)}.so"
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
