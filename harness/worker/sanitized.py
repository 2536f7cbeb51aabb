"""Runs a solution's cases in a fresh process, since compute-sanitizer must start what it watches."""

import os
import pickle
import re
import socket
import subprocess
from pathlib import Path
from typing import Any

import torch

from harness.worker import launch, loading
from harness.worker.channel import Channel
from harness.worker.extensions import Extensions
from harness.worker.invocation import Invocation
from harness.worker.protocol import HALF_TYPES, Call, WatchedRun, taken_apart

# These kernels are slow to watch, and aren't the solution's.
_TORCH = ("2at6native", "at::native")
_LIBRARIES = ("cublas", "cudnn", "xmma", "nvjet", "cutlass_", "pytorch_flash")
_LIBRARY_RACE = re.compile(
    rf"^=+ \w+: Race reported .*({'|'.join(_LIBRARIES)}).*\n(=+ {{2,}}\S.*\n)*", re.MULTILINE
)
_LOG_CHARS = 100_000


def run_under(program: str, tool: str, run: WatchedRun, builds: Channel, folder: Path) -> dict[str, Any]:
    order, log, done = (folder / f"{tool}.{suffix}" for suffix in ("order", "log", "done"))
    order.write_bytes(pickle.dumps(run))
    for stale in (log, done):
        stale.unlink(missing_ok=True)
    # Reports on a library's kernels must not crowd out the solution's.
    unwatched, limit = (_TORCH, "0") if run.watches_libraries else (_TORCH + _LIBRARIES, "5")
    flags = ["--tool", tool, "--log-file", str(log), "--print-limit", limit, "--show-backtrace", "no"]
    # The padding makes a near miss land outside every allocation, rather than in the next one.
    flags += ["--padding", "1024", "--report-api-errors", "no"] if tool == "memcheck" else []
    flags += [word for name in unwatched for word in ("--kernel-name-exclude", f"kns={name}")]
    ended = subprocess.run(
        [program, *flags, *launch.command(__name__, builds.socket.fileno(), order)],
        pass_fds=[builds.socket.fileno()],
        # torch's allocator would hide a bad access inside one of its large blocks.
        env={
            **os.environ,
            "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
            "CUDA_VISIBLE_DEVICES": run.device.uuid or "",
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return {
        "log": _LIBRARY_RACE.sub("", log.read_text(errors="replace"))[:_LOG_CHARS] if log.exists() else "",
        "finished": done.exists(),
        # An abort's stack would push its cause out.
        "output": re.sub(r"(?m)^frame #.*\n", "", ended.stdout[-_LOG_CHARS:].decode(errors="replace"))[
            -1000:
        ],
    }


def main(descriptor: int, order: str) -> None:
    run: WatchedRun = pickle.loads(Path(order).read_bytes())
    Extensions(Channel(socket.socket(fileno=descriptor)), Path(order).parent, lambda: None).install()
    device, dtype = torch.device("cuda:0" if run.device.is_cuda else "cpu"), HALF_TYPES.get(run.precision)
    for number, constants in enumerate(run.cases):
        reference = vars(loading.load_reference(run.problem, constants))
        if not number or loading.borrows_constants(run.solution, reference):
            kind = vars(loading.load_solution(run.solution, run.problem, constants, number))["ModelNew"]
        model = kind(*reference.get("get_init_inputs", list)()).to(device, dtype)
        for training in (True, False):
            arguments, tensors = taken_apart(reference["get_inputs"](), device, dtype)
            invocation = Invocation(
                model, Call("main", training, arguments=arguments, backward=run.backward), tensors
            )
            with invocation.settings():
                invocation.observed(invocation.forward())
    if run.device.is_cuda:
        torch.cuda.synchronize()
    Path(order).with_suffix(".done").touch()
