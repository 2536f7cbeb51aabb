"""`doctor`: what this machine has, what it lacks, and how to get it."""

import contextlib
import json
import os
import platform
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from harness import device
from harness.build.slim.kit import kit_for
from harness.build.toolchain import Toolchain
from harness.cli import exits, flags
from harness.policy import Policy
from harness.report import terminal
from harness.report.text import counted
from harness.result import Stop
from harness.storage import cache_root
from harness.workshop import Workshop

_STYLES = {"ok": "green", "limited": "yellow", "missing": "red"}


@dataclass(frozen=True)
class Row:
    part: str
    # "limited" where some solutions can still be judged without it.
    state: Literal["ok", "limited", "missing"]
    detail: str


def add_flags(parser: ArgumentParser) -> None:
    flags.add(parser, "json")


def doctor(arguments: Namespace) -> int:
    with Workshop() as workshop, terminal.progress("looking"):
        rows = [*_tools(workshop.toolchain), *_devices(), *_worker(workshop), *_cache(workshop.toolchain)]
    if arguments.json:
        print("\n".join(json.dumps(asdict(row)) for row in rows))
    else:
        cells = [(row.part, terminal.plain(row.state, _STYLES[row.state]), row.detail) for row in rows]
        terminal.console().print(terminal.table(("", "", ""), cells))
    return exits.NOT_JUDGED if any(row.state == "missing" for row in rows) else exits.OK


def _tools(tools: Toolchain) -> Iterator[Row]:
    yield Row("Python", "ok", platform.python_version())
    yield Row("torch", "ok", f"{tools.torch_version} in {tools.torch_folder}")
    lack = tools.lack(with_cuda=False)
    yield Row("C++ builds", "missing" if lack else "ok", lack or f"{tools.cxx_version}, {tools.ninja}")
    if lack := tools.lack(with_cuda=True):
        yield Row("CUDA builds", "limited", lack)
    elif str(tools.nvcc_version).split(".")[0] != str(tools.torch_cuda).split(".")[0]:
        remedy = (
            f"Run `pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm]=={tools.torch_cuda}.*'` and unset CUDA_HOME."
        )
        yield Row(
            "CUDA builds",
            "limited",
            f"nvcc is {tools.nvcc_version}, and torch is built for {tools.torch_cuda}. {remedy}",
        )
    else:
        yield Row(
            "CUDA builds",
            "ok",
            f"nvcc {tools.nvcc_version} in {tools.cuda_home}, for architecture {tools.archs}",
        )


def _devices() -> Iterator[Row]:
    yield Row("CPU", "ok", f"{device.cpu().name}, {counted(device.cpu().cores or 1, 'core')}")
    for gpu in device.gpus():
        yield Row(str(gpu), "ok", f"{gpu.name}, compute capability {gpu.capability}")
    if not device.gpus():
        yield Row(
            "GPU",
            "limited",
            "None found, so CUDA solutions are compiled and not run. If there is one, install NVIDIA's driver"
            " and check CUDA_VISIBLE_DEVICES.",
        )


def _worker(workshop: Workshop) -> Iterator[Row]:
    chosen = device.choose("auto")
    try:
        with contextlib.closing(
            workshop.start_worker(None, None, Policy(), chosen, lambda _: None)
        ) as worker:
            worker.collect()
    except Stop as stop:
        yield Row("worker", "missing", f"{stop} Check that torch suits the driver, or pass --device cpu.")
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
    ready = kit_for(tools, root).is_whole()
    yield Row("slim headers", "ok", "ready" if ready else "the first build prepares them, in a minute or two")
