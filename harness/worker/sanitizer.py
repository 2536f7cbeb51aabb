"""Runs a solution in a new process under compute-sanitizer, which must start whatever it watches."""

import os
import pickle
import re
import subprocess
from pathlib import Path

from harness.process.channel import Channel
from harness.process.child import launch_command
from harness.worker.extensions import Extensions
from harness.worker.invocation import Invocation
from harness.worker.loading import ModelLoader
from harness.worker.protocol import Call, Sanitize, SanitizerReport
from harness.worker.tensors import HALF_TYPES, split_inputs

# These kernels are slow to watch, and aren't the solution's.
_TORCH = ("2at6native", "at::native")
_LIBRARIES = ("cublas", "cudnn", "xmma", "nvjet", "cutlass_", "pytorch_flash")
_LIBRARY_RACE = re.compile(
    rf"^=+ \w+: Race reported .*({'|'.join(_LIBRARIES)}).*\n(=+ {{2,}}\S.*\n)*", re.MULTILINE
)
_LOG_CHARS = 100_000


def run_tool(request: Sanitize, builds: Channel, folder: Path) -> SanitizerReport:
    request_file, log, done = (folder / f"{request.tool}.{suffix}" for suffix in ("request", "log", "done"))
    request_file.write_bytes(pickle.dumps(request))
    for stale in (log, done):
        stale.unlink(missing_ok=True)
    # Reports on a library's kernels must not crowd out the solution's.
    lookalikes = [name for name in request.own_kernels if any(part in name for part in _LIBRARIES)]
    libraries = tuple(part for part in _LIBRARIES if not any(part in name for name in lookalikes))
    unwatched = _TORCH if request.watches_libraries else _TORCH + libraries
    limit = "0" if request.watches_libraries or lookalikes else "5"
    flags = ["--tool", request.tool, "--log-file", str(log), "--print-limit", limit, "--show-backtrace", "no"]
    if request.tool == "memcheck":
        # The padding makes a near miss land outside every allocation, rather than in the next one.
        flags += ["--padding", "1024", "--report-api-errors", "no"]
    flags += [word for name in unwatched for word in ("--kernel-name-exclude", f"kns={name}")]
    finished = subprocess.run(
        [request.program, *flags, *launch_command(f"{__name__}:main", builds.socket.fileno(), request_file)],
        pass_fds=[builds.socket.fileno()],
        # torch's allocator would hide a bad access inside one of its large blocks.
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1", **request.target.for_worker()[1]},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    # An abort's stack would push its cause out of the output's end.
    output = re.sub(r"(?m)^frame #.*\n", "", finished.stdout[-_LOG_CHARS:].decode(errors="replace"))
    text = _LIBRARY_RACE.sub(
        lambda race: race[0] if any(name in race[0] for name in lookalikes) else "",
        log.read_text(errors="replace") if log.exists() else "",
    )
    return SanitizerReport(text[:_LOG_CHARS], done.exists(), output[-1000:])


def main(builds: Channel, request_file: str) -> None:
    """Run the workloads. This is the process that the sanitizer watches."""
    request: Sanitize = pickle.loads(Path(request_file).read_bytes())
    Extensions(builds, Path(request_file).parent, while_waiting=lambda: None).install()
    target, _ = request.target.for_worker()
    target.activate()
    loader = ModelLoader(request.problem, request.solution, 0, target)
    for workload in request.workloads:
        loaded = loader.load(workload.constants)
        model = loaded.model_class(*loaded.init_inputs())
        model.to(target.torch_device, HALF_TYPES.get(request.precision))
        for training in (True, False):
            inputs = split_inputs(loaded.inputs(), target, request.precision)
            call = Call("main", training, arguments=inputs.arguments, backward=workload.phase == "backward")
            invocation = Invocation(model, call, inputs.tensors)
            with invocation.settings():
                invocation.observe(invocation.forward())
    target.synchronize()
    Path(request_file).with_suffix(".done").touch()
