"""A second fork server, which has also imported the libraries that a problem needs."""

import contextlib
import importlib
import os
import signal
import threading
from pathlib import Path

import torch

from harness.process import forkserver
from harness.process.channel import Channel
from harness.process.imports import without_collection
from harness.targets import cuda_driver

_TRIAL_SECONDS = 10
# torch sums this many elements on several threads.
_PARALLEL_ELEMENTS = 1 << 20


def main(parent: Channel, requests: Channel, folder: Path) -> None:
    """End without serving if an import fails, or does anything that a fork wouldn't survive."""
    requests.close()
    modules, variables = parent.receive_pickled()
    os.environ.update(variables, HOME=str(folder))
    with without_collection():
        for module in modules:
            importlib.import_module(module)
    if threading.active_count() == 1 and _fork_works():
        forkserver.serve(parent, folder / "workers")


def _fork_works() -> bool:
    """A fork can't use CUDA if its parent has, and hangs in OpenMP if its parent's threads have started."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        signal.alarm(_TRIAL_SECONDS)
        torch.ones(_PARALLEL_ELEMENTS).sum()
        with contextlib.suppress(OSError):
            cuda_driver.call("cuInit", 0)
    except cuda_driver.DriverError as error:
        os._exit(error.code == cuda_driver.NOT_INITIALIZED)
    os._exit(torch.cuda._is_in_bad_fork())
