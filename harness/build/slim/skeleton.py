"""Lists what the fixed part of the slim headers, in include/kh/, provides."""

import functools
import re
from collections import defaultdict
from pathlib import Path

from harness.build.slim import scan

INCLUDE = Path(__file__).parent / "include"

# A part is included wherever the real header that it stands in for would have been.
PARTS = {
    "c10/cuda/CUDAMacros.h": "kh/cuda_namespace.h",
    "c10/cuda/CUDAException.h": "kh/cuda_check.h",
    "c10/cuda/CUDAStream.h": "kh/stream.h",
    "c10/cuda/CUDAGuard.h": "kh/guard.h",
    "ATen/cuda/Exceptions.h": "kh/cublas_check.h",
    "torch/csrc/autograd/generated/variable_factories.h": "kh/tensor_data.h",
    "ATen/Parallel.h": "kh/parallel.h",
    "c10/core/DeviceGuard.h": "kh/device_guard.h",
    "torch/library.h": "kh/library.h",
    "torch/python.h": "kh/module.h",
}
# Real headers that are light enough, or reach device code, and are used as they are.
MACROS_HEADER = "torch/headeronly/macros/Macros.h"
HALF_HEADERS = ("torch/headeronly/util/Half.h", "torch/headeronly/util/BFloat16.h")
# This one is used as it is by a source that calls into it.
PYTHON_HEADER = "Python.h"

NAMESPACES = ("c10", "caffe2", "at", "torch", "c10::cuda", "at::cuda", "torch::cuda", "at::detail")
CLASSES = (
    "at::Tensor",
    "at::TensorBase",
    "at::DeprecatedTypeProperties",
    "c10::Device",
    "c10::DeviceGuard",
    "c10::Scalar",
    "c10::TensorOptions",
    "caffe2::TypeMeta",
    "c10::cuda::CUDAStream",
    "c10::cuda::CUDAGuard",
    "c10::cuda::OptionalCUDAGuard",
)
SCOPES = frozenset((*NAMESPACES, *CLASSES))
# What kh/module.h has of pybind11.
PYBIND_NAMES = ("arg", "make_tuple", "module", "module_", "none", "object", "reinterpret_steal", "tuple")
ENUMS = ("ScalarType", "DeviceType", "Layout", "MemoryFormat")
# Defined in include/kh/, in a form that the real declaration would clash with.
NEVER_PASTED = {("at", "should_include_kernel_dtype"), ("c10::Scalar", "to")}
# Real macros that expand only to what the slim headers have.
PASTED_MACROS = re.compile(
    r"AT_DISPATCH_|AT_PRIVATE_|THO_|RECORD_KERNEL_FUNCTION_DTYPE$"
    r"|AT_CUDA_CHECK$|C10_CUDA_KERNEL_LAUNCH_CHECK$|TORCH_VERSION(_MAJOR|_MINOR|_PATCH)?$"
)


@functools.cache
def _text() -> str:
    headers = [path for path in sorted(INCLUDE.glob("kh/*.h")) if path.name != "layout.h"]
    return scan.without_comments("\n".join(path.read_text() for path in headers))


@functools.cache
def names() -> dict[str, set[str]]:
    """Return the names that include/kh/ declares, by scope."""
    found: dict[str, set[str]] = defaultdict(set)
    for statement in scan.statements(_text(), SCOPES):
        found[statement.scope] |= scan.names(statement)
    return found


@functools.cache
def macros() -> set[str]:
    return {
        name for name in re.findall(r"^#define (\w+)", _text(), re.MULTILINE) if not name.startswith("KH_")
    }
