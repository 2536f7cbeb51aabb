"""The `doctor` command, which shows what this machine has, what it lacks, and how to get it."""

import contextlib
import importlib.util
import json
import os
import platform
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from harness import targets
from harness.build.cache import kit_for
from harness.build.toolchain import Toolchain
from harness.cli import common
from harness.clients.runtime import Runtime
from harness.process import resources
from harness.report import terminal
from harness.report.text import counted
from harness.results.schema import EvaluationError
from harness.results.storage import cache_root
from harness.spec.cutlass import cutlass_folders
from harness.spec.job import no_progress
from harness.spec.languages import LANGUAGES
from harness.spec.policy import Policy
from harness.spec.solution import solution_from_text
from harness.targets.cuda_driver import failure_to_start

_STYLES = {"ok": "green", "limited": "yellow", "missing": "red"}


@dataclass(frozen=True)
class Row:
    part: str
    # It is "limited" if some solutions can still be judged without it.
    state: Literal["ok", "limited", "missing"]
    detail: str


def _add_flags(parser: ArgumentParser) -> None:
    common.add_flags(parser, "json")


def _doctor(arguments: Namespace) -> int:
    with Runtime() as runtime, terminal.progress("looking"):
        rows = [
            *_tools(runtime.toolchain),
            _languages(),
            *_devices(),
            *_worker(runtime),
            *_cache(runtime.toolchain),
        ]
    if arguments.json:
        print("\n".join(json.dumps(asdict(row)) for row in rows))
    else:
        cells = [(row.part, terminal.plain(row.state, _STYLES[row.state]), row.detail) for row in rows]
        terminal.console().print(terminal.table(("", "", ""), cells))
    return common.NOT_JUDGED if any(row.state == "missing" for row in rows) else common.OK


def _tools(tools: Toolchain) -> Iterator[Row]:
    yield Row("Python", "ok", platform.python_version())
    yield Row("torch", "ok", f"{tools.torch_version} in {tools.torch_folder}")
    missing = tools.missing_tool(with_cuda=False)
    yield Row("C++ builds", "missing" if missing else "ok", missing or f"{tools.cxx_version}, {tools.ninja}")
    if missing := tools.missing_tool(with_cuda=True):
        yield Row("CUDA builds", "limited", missing)
    elif str(tools.nvcc_version).split(".")[0] != str(tools.torch_cuda).split(".")[0]:
        mismatch = f"nvcc is {tools.nvcc_version}, and torch is built for {tools.torch_cuda}."
        yield Row("CUDA builds", "limited", f"{mismatch} {tools.toolkit_advice}")
    else:
        yield Row(
            "CUDA builds",
            "ok",
            f"nvcc {tools.nvcc_version} in {tools.cuda_home}, for architecture {tools.archs}",
        )
    folders = cutlass_folders()
    yield Row("CUTLASS", "ok", folders[0] if folders else "Not installed. It is the extra [cutlass].")


def _languages() -> Row:
    def is_installed(module: str) -> bool:
        with contextlib.suppress(ImportError):
            return bool(importlib.util.find_spec(module))
        return False

    usable = [name for module, name in LANGUAGES.items() if is_installed(module)]
    others = [name for name in LANGUAGES.values() if name not in usable]
    return Row(
        "languages",
        "ok",
        f"CUDA, {', '.join(['C++', *usable])}" + f". Not installed: {', '.join(others)}" * bool(others),
    )


def _devices() -> Iterator[Row]:
    size = f"{counted(resources.cpu_count(), 'core')}, {resources.memory_bytes() / 2**30:.1f} GiB"
    yield Row("CPU", "ok", f"{targets.cpu().name}, {size}")
    for gpu in targets.gpus():
        obstacle = gpu.obstacle()
        yield Row(
            str(gpu),
            "limited" if obstacle else "ok",
            obstacle or f"{gpu.name}, compute capability {gpu.capability}",
        )
    if not targets.gpus():
        failure = failure_to_start()
        remedy = (
            f"The driver says: {failure}. Check CUDA_VISIBLE_DEVICES. A GPU in MIG mode needs a slice, and a"
            " vGPU needs a compute profile and a licence."
            if failure
            else "If there is one, install NVIDIA's driver and check CUDA_VISIBLE_DEVICES."
        )
        yield Row("GPU", "limited", f"None found, so CUDA solutions are emulated and not timed. {remedy}")


def _worker(runtime: Runtime) -> Iterator[Row]:
    chosen = next((gpu for gpu in targets.gpus() if not gpu.obstacle()), targets.cpu())
    empty = solution_from_text("")
    try:
        with contextlib.closing(runtime.start_worker(None, empty, Policy(), chosen, no_progress)) as worker:
            worker.wait()
    except EvaluationError as error:
        yield Row("worker", "missing", f"{error} Check that torch suits the driver, or pass --device cpu.")
        return
    yield Row("worker", "ok", f"starts on {chosen}")
    absent = [name for name, held in (worker.containment or {}).items() if not held]
    remedy = (
        f"Not in force: {', '.join(absent)}. Allow user namespaces and Landlock, or judge only code that you"
        " trust."
    )
    yield Row(
        "containment",
        "limited" if absent else "ok",
        remedy if absent else ", ".join(worker.containment or ()),
    )


def _cache(tools: Toolchain) -> Iterator[Row]:
    root = cache_root()
    writable = os.access(next(folder for folder in (root, *root.parents) if folder.exists()), os.W_OK)
    yield Row(
        "cache",
        "ok" if writable else "limited",
        f"{root}" + ("" if writable else " can't be written, so builds are slow. Set KERNEL_HARNESS_CACHE."),
    )
    ready = kit_for(tools).is_whole()
    yield Row("slim headers", "ok", "ready" if ready else "the first build prepares them, in about a minute")


DOCTOR = common.Command(_add_flags, _doctor)
