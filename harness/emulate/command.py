"""Starts the user's command in an environment that gives it the emulator."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from harness.build.cache import size_cap, trim
from harness.build.emulator import emulator_tools
from harness.build.toolchain import Toolchain, find_toolchain
from harness.emulate.settings import CAPABILITY, Settings
from harness.process.program import prepended, run_with_hooks
from harness.results.storage import cache_root

_HOOKS = {
    "torch": "harness.emulate.program:start",
    "triton": "harness.emulate.program:start_triton",
    "torch.utils.cpp_extension": "harness.emulate.builds:install",
}


@dataclass(frozen=True)
class Outcome:
    # As a shell would give it.
    status: int
    faults: list[str]


def run(command: Sequence[str], budget: int) -> Outcome:
    """Raise EvaluationError if this machine can't emulate a GPU."""
    toolchain, cache = find_toolchain(), cache_root() / "kernels"
    tools = emulator_tools(toolchain)
    trim(cache, size_cap())
    with tempfile.TemporaryDirectory(prefix="emulate-") as folder:
        settings = Settings(
            folder, str(tools.library), tools.compiler, str(toolchain.torch_folder), str(cache), budget
        )
        settings.faults.touch()
        status = run_with_hooks(command, _HOOKS, _variables(toolchain) | settings.as_variable())
        return Outcome(status, list(dict.fromkeys(settings.faults.read_text("utf-8").splitlines())))


def _variables(toolchain: Toolchain) -> dict[str, str]:
    return {
        **{name: toolchain.environment()[name] for name in ("CUDA_HOME", "PATH")},
        "PYTEST_PLUGINS": prepended("harness.emulate.pytest_plugin", "PYTEST_PLUGINS", ","),
        "TORCH_CUDA_ARCH_LIST": CAPABILITY,
        "TRITON_CACHE_DIR": str(cache_root() / "triton"),
        # An isolated build would get a torch of its own, with no emulator. For pip, 0 turns isolation off.
        "PIP_NO_BUILD_ISOLATION": "0",
        "UV_NO_BUILD_ISOLATION": "1",
        # A wheel that was built here must not be installed again later, on a GPU.
        "PIP_NO_CACHE_DIR": "1",
        "UV_NO_CACHE": "1",
    }
