"""Kernels that are compiled at run time, by packages other than Triton."""

import importlib.util

import pytest
from conftest import SOURCES, solution_source

from harness.spec.job import Options

pytestmark = pytest.mark.gpu

TWICE = (SOURCES / "twice.cu").read_text()
# For each module: what compiles SOURCE, and what launches it on x and out.
LANGUAGES = {
    "cupy": (
        "import cupy\nkernel = cupy.RawKernel(SOURCE, 'twice')",
        "kernel((1,), (len(x),), (x.data_ptr(), out.data_ptr()))",
    ),
    "cuda.bindings": (
        """
import ctypes
from cuda.bindings import driver, nvrtc
_, program = nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"twice.cu", 0, [], [])
nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_%d%d" % torch.cuda.get_device_capability()])
binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
nvrtc.nvrtcGetCUBIN(program, binary)
_, kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(binary)[1], b"twice")
""",
        "pointers = (x.data_ptr(), out.data_ptr()), (ctypes.c_void_p,) * 2\n"
        "driver.cuLaunchKernel(kernel, 1, 1, 1, len(x), 1, 1, 0, 0, pointers, 0)",
    ),
}


@pytest.mark.parametrize(("factor", "status"), [("2", "pass"), ("2.01f", "incorrect")])
@pytest.mark.parametrize("module", LANGUAGES)
def test_a_kernel_is_judged_and_counts_as_the_solutions_own(verdict, module, factor, status):
    if not (importlib.util.find_spec(module.partition(".")[0]) and importlib.util.find_spec(module)):
        pytest.skip(f"needs {module}")
    top, launch = LANGUAGES[module]
    source = solution_source(
        f"out = torch.empty_like(x)\n{launch}\nreturn out",
        f'SOURCE = """{TWICE.replace("2 *", f"{factor} *")}"""\n{top}',
    )
    result = verdict(source, options=Options("cuda"), checks=("memory", "replay"))
    assert result.status == status, result.findings
    if status == "pass":
        assert result.custom_kernels.names == ["twice"]
        assert result.timing.device
