"""Builds a program's extensions for the emulator, whether `load` or `setup.py` asks for them."""

import dataclasses
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from harness.build.protocol import BuildRequest, for_architecture
from harness.emulate.settings import CAPABILITY, settings
from harness.emulator import native
from harness.process.program import HOOKS_VARIABLE
from harness.worker.extensions import Extensions
from harness.worker.setup_script import load_arguments

# 2000. A zip file can't hold a time before 1980.
_LONG_AGO = 946_684_800


class _Builder:
    def build(self, request: BuildRequest, origins: Mapping[str, str]) -> tuple[bytes, Path | None]:
        guard = ["-Wl,--no-as-needed", f"-L{Path(settings().library).parent}", f"-l:{native.GUARD_LIBRARY}"]
        request = dataclasses.replace(
            request,
            cuda_cflags=for_architecture(request.cuda_cflags, None),
            ldflags=[*guard, *request.ldflags],
            environment={**request.environment, "TORCH_CUDA_ARCH_LIST": CAPABILITY},
            keeps_ptx=True,
        )
        # That process must see no emulator.
        environment = {name: value for name, value in os.environ.items() if name != HOOKS_VARIABLE}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path[1:]))
        command = [sys.executable, "-P", "-m", "harness.emulate.builder"]
        asked = pickle.dumps((request, dict(origins)))
        done = subprocess.run(command, input=asked, stdout=subprocess.PIPE, env=environment, check=True)
        if isinstance(answer := pickle.loads(done.stdout), str):
            raise RuntimeError(answer)
        return answer, None

    def note_load_failure(self, message: str) -> None:
        """The program gets the loader's own exception."""


def install() -> None:
    extensions = Extensions(_Builder(), Path(tempfile.mkdtemp(dir=settings().folder)))
    extensions.install()

    def build_extension(command: Any, extension: Any) -> None:
        arguments = load_arguments(extension, command.include_dirs)
        library, _ = _Builder().build(*extensions.request_for(arguments))
        (path := Path(command.get_ext_fullpath(extension.name))).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(library)
        # A later build for a GPU then finds it out of date. This one must be copied into place all the same.
        os.utime(path, (_LONG_AGO, _LONG_AGO))
        command.force = True

    cpp_extension.BuildExtension.build_extension = build_extension
