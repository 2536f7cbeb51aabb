"""Finds the commands that torch would run for a request. It patches torch, so only a builder may use it."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from torch.utils import cpp_extension

from harness.build.protocol import BuildRequest

# A placeholder at the front of the include path. Each source's command gets its own folder in its place.
SLIM_FOLDER = "/kernel-harness-slim-headers"


@dataclass(frozen=True)
class Step:
    command: str
    source: str
    output: str

    @property
    def is_cuda(self) -> bool:
        return self.output.endswith(".cuda.o")


@dataclass(frozen=True)
class Recipe:
    compiles: list[Step]
    link: Step


def write_recipe(request: BuildRequest, folder: Path) -> Recipe:
    """Write the files into `folder`, the working folder. Bad flags raise what they raise in torch."""
    for name, text in request.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", errors="surrogateescape")
        # To `#pragma once`, two copies are one file if their times agree too.
        os.utime(folder / name, (0, 0))
    skipped = ("_run_ninja_build", "verify_ninja_availability", "get_compiler_abi_compatibility_and_version")
    with mock.patch.dict(vars(cpp_extension), dict.fromkeys(skipped, lambda *_, **__: None)):
        cpp_extension._write_ninja_file_and_build_library(
            name=request.name,
            sources=request.sources,
            extra_cflags=request.cflags,
            extra_cuda_cflags=request.cuda_cflags,
            extra_sycl_cflags=[],
            extra_ldflags=list(request.ldflags),
            extra_include_paths=[SLIM_FOLDER, *request.include_paths],
            build_directory=str(folder),
            verbose=False,
            with_cuda=request.with_cuda,
            with_sycl=False,
        )
    listed = subprocess.run(["ninja", "-t", "compdb"], capture_output=True, text=True, errors="replace")
    if listed.returncode:
        raise RuntimeError(f"Error building extension '{request.name}': {listed.stderr or listed.stdout}")
    steps = [
        Step(step["command"], os.path.relpath(step["file"]), step["output"])
        for step in json.loads(listed.stdout)
    ]
    return Recipe(steps[:-1], steps[-1])
