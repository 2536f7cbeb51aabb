"""Builds the sources of test_differential.py with torch's own `load`, which takes minutes."""

import contextlib
import json
import os
import subprocess
import sys

import psutil
from conftest import SOURCES

DEVICE_SOURCE = "#include <torch/types.h>\n" + (SOURCES / "device_code.cu").read_text()
SCRIPT = """
import json, os, runpy, sys
from torch.utils.cpp_extension import load
json.dump(runpy.run_path(sys.argv[1])["TABLE"], open("table.json", "w"))
if os.path.exists("device.cu"):
    load("device", "device.cu", is_python_module=False)
"""


class StockBuilds:
    def __init__(self, folder, toolchain):
        self._folder = folder
        if toolchain.builds_cuda:
            (folder / "device.cu").write_text(DEVICE_SOURCE)
        variables = {**toolchain.environment(), **toolchain.search_paths(toolchain.builds_cuda)}
        variables["TORCH_CUDA_ARCH_LIST"] = toolchain.archs
        with (folder / "log").open("w") as log:
            self._process = psutil.Popen(
                [sys.executable, "-c", SCRIPT, SOURCES / "api_calls.py"],
                cwd=folder,
                env={**os.environ, **variables, "TORCH_EXTENSIONS_DIR": str(folder)},
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def _finished(self, name):
        assert self._process.wait() == 0, (self._folder / "log").read_text()
        return (self._folder / name).read_bytes()

    def table(self):
        return json.loads(self._finished("table.json"))

    def library(self):
        return self._finished("device/device.so")

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (self._process, *self._process.children(recursive=True)):
                process.kill()
