"""Makes this process believe that it has a GPU. That can't be undone."""

import ctypes
import os
import re
import traceback
from collections.abc import Iterable, Iterator

import torch

from harness.emulator import detour
from harness.emulator.cublas import Cublas
from harness.emulator.device import Device
from harness.emulator.runtime import CudaRuntime
from harness.emulator.tensors import EmulatedTensors
from harness.spec.languages import language_of

# An exception that says one of these comes from a library that wanted the real driver.
_NEEDS_DRIVER = re.compile(
    r"(?i)libcuda\.so|active drivers|NVML|CUDA driver|InsufficientDriver|nvrtc|NO_DEVICE|NoDevice"
    r"|undefined symbol: (?-i:cu[A-Z])"
)


def install(device: Device, tensors: EmulatedTensors) -> CudaRuntime:
    (runtime := CudaRuntime(device)).install()
    (cublas := Cublas(device)).install(runtime)
    device.library.kh_align_tensors()
    # Each allocation then has its own bounds.
    os.environ.update(
        PYTORCH_NO_CUDA_MEMORY_CACHING="1", CUDA_VISIBLE_DEVICES="0", PYTORCH_NVML_BASED_CUDA_CHECK="0"
    )
    vars(torch.cuda)["_device_count_nvml"] = lambda: 1
    # torch's own way to a handle needs a real context.
    aten = ctypes.CDLL(detour.loaded_path("libtorch_cuda"))
    for name in (f"_ZN2at4cuda24getCurrentCUDABlasHandleE{parameters}" for parameters in "vb"):
        if hasattr(aten, name):
            detour.redirect(aten[name], cublas.torch_handle, ctypes.c_void_p)
    # Where a driver is installed, torch has loaded it, and won't take the emulator's library for it.
    if driver := detour.loaded_path("libcuda"):
        name = "cuDevicePrimaryCtxGetState"
        detour.jump(ctypes.CDLL(driver)[name], device.library[name])
    tensors.install()
    torch.cuda.init()
    # It looks for some of the driver's functions, and does without them.
    device.forget()
    runtime.take_error()
    _avoid_real_kernels()
    # Kernels share the host's cores among themselves.
    torch.autograd.set_multithreading_enabled(False)
    return runtime


def _avoid_real_kernels() -> None:
    """Keep torch from choosing or generating kernels that have no twin on the CPU."""
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    torch._C._jit_override_can_fuse_on_gpu(False)
    torch.backends.cudnn.enabled = False
    # Programs often turn cuDNN on, which is its default anyway.
    switch = vars(type(torch.backends.cudnn))["enabled"]
    switch.setter = vars(torch._C)["_set_cudnn_enabled"] = lambda is_on: None


def missing_drivers(modules: Iterable[str]) -> Iterator[str]:
    """Name what the emulator lacks for the kernel languages among these modules."""
    languages = filter(None, map(language_of, modules))
    return (f"a driver for {each}" for each in languages if each != "Triton")


def lacks_behind(error: BaseException) -> Iterator[str]:
    """Name what the emulator lacks, if that is why an exception was raised."""
    frames = traceback.walk_tb(error.__traceback__)
    yield from missing_drivers(str(frame.f_globals.get("__name__")) for frame, _ in frames)
    if _NEEDS_DRIVER.search(text := str(error)):
        yield f"the driver that a library wanted ({text.strip()[:200]})"
