"""Runs a solution in a new process under one of NVIDIA's tools, which must start whatever they watch."""

import os
import pickle
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from harness.process.channel import Channel
from harness.process.child import launch_command
from harness.worker.call import Call
from harness.worker.extensions import Extensions, JudgeBuilder
from harness.worker.loading import ModelLoader
from harness.worker.protocol import ReadCounters, RunUnderTool, ToolReport

_OUTPUT_CHARS = 100_000


def run_under(
    request: RunUnderTool, flags: Sequence[str], builds: Channel, folder: Path, variables: Mapping[str, str]
) -> ToolReport:
    request_file, log, done = (folder / f"tool.{suffix}" for suffix in ("request", "log", "done"))
    request_file.write_bytes(pickle.dumps(request))
    for stale in (log, done):
        stale.unlink(missing_ok=True)
    watched = launch_command(f"{__name__}:main", builds.socket.fileno(), request_file)
    finished = subprocess.run(
        [request.program, "--log-file", str(log), *flags, *watched],
        pass_fds=[builds.socket.fileno()],
        env={**os.environ, **variables, **request.target.for_worker()[1]},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    # An abort's stack would push its cause out of the output's end.
    output = re.sub(r"(?m)^frame #.*\n", "", finished.stdout[-_OUTPUT_CHARS:].decode(errors="replace"))
    return ToolReport(log.read_text(errors="replace") if log.exists() else "", done.exists(), output[-1000:])


def main(builds: Channel, request_file: str) -> None:
    """Run the workloads. This is the process that the tool watches."""
    request: RunUnderTool = pickle.loads(Path(request_file).read_bytes())
    Extensions(JudgeBuilder(builds, lambda: None), Path(request_file).parent).install()
    target, _ = request.target.for_worker()
    target.activate()
    torch.backends.cuda.matmul.allow_tf32 = request.precision == "tf32"
    loader = ModelLoader(request.problem, request.solution, 0, target)
    for workload in request.workloads:
        loaded = loader.load(workload.constants)
        for training in request.modes:
            call = Call("main", training, backward=workload.phase == "backward")
            invocation = loaded.invocation(call, target, request.precision)
            with invocation.settings():
                invocation.observe(invocation.forward())
                # Only a second call is measured, since the first may compile and tune kernels.
                if isinstance(request, ReadCounters):
                    with target.measured_by_tools():
                        invocation.forward()
    target.synchronize()
    Path(request_file).with_suffix(".done").touch()
