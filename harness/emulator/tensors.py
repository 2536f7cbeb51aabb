"""Runs torch's operators on the emulated GPU's tensors.

Those are the host's memory, labelled as CUDA's, so Python and C++ see real CUDA tensors. For the length of an
operator they are labelled as the CPU's again.
"""

import ctypes
import functools
import re
import threading
import warnings
from collections.abc import Iterable
from typing import Any, cast

import torch

from harness.emulator.device import Device
from harness.emulator.memory import with_memory
from harness.emulator.protocol import Observation
from harness.emulator.ptx import UnsupportedError
from harness.emulator.sampling import without_values
from harness.emulator.stand_ins import STAND_INS

_CPU = torch.device("cpu")
# An operator that has none of these is made of others.
_BACKEND_KEYS = ("CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
# Beside the pointwise operators, these refuse a mix of devices.
_ONE_DEVICE = re.compile(r"(add|badd)?b?mm|convolution|cat|native_\w+_norm|embedding|gather")
_LACKED_ON_CPU = re.compile(r"not implemented for|\bCPU\b")
# The last place of TF32, among the bits of a float.
_TF32_UNIT = 1 << 13
_SEED_STEP = 0x9E3779B1


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def as_tf32(value: Any) -> Any:
    if not (isinstance(value, torch.Tensor) and value.dtype == torch.float32):
        return value
    return (value.view(torch.int32) + _TF32_UNIT // 2 & -_TF32_UNIT).view(torch.float32)


class EmulatedTensors:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.RLock()

    def install(self) -> None:
        """Take the place of torch's CUDA kernels in its dispatcher, below autograd, autocast and any mode."""
        self._library = torch.library.Library("aten", "IMPL")
        # torch warns of the first kernel that is replaced.
        with warnings.catch_warnings(action="ignore"):
            for name in filter(self._replaces, torch._C._dispatch_get_all_op_names()):
                cast(Any, self._library.m).impl(name, "CUDA", functools.partial(self._call, name), False)

    def _replaces(self, name: str) -> bool:
        """A view touches no memory. Nor do autograd's zeros, which have none."""
        if name == "aten::_efficientzerotensor":
            return False
        has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
        if not (name.startswith("aten::") and any(map(has_kernel, _BACKEND_KEYS))):
            return False
        aliases = (each.alias_info for each in torch._C._get_schema(*name.partition(".")[::2]).returns)
        return not any(each and not each.is_write for each in aliases)

    def adopt(self, tensor: torch.Tensor) -> torch.Tensor:
        """Move a tensor to the emulated GPU, without a copy."""
        self._relabel([tensor], True)
        return tensor

    def _relabel(self, items: Iterable[Any], is_cuda: bool) -> None:
        library = self._device.library
        for item in items:
            is_tensor = isinstance(item, torch.Tensor)
            storage = item.untyped_storage() if is_tensor else item
            (library.kh_relabel_tensor if is_tensor else library.kh_relabel_storage)(
                ctypes.c_void_p(item._cdata), is_cuda
            )
            if is_cuda and not (is_tensor and item._is_zerotensor()):
                self._device.memory.add(storage)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        with (
            self._lock,
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            try:
                return self._call_on_cpu(_operator(name), args, kwargs)
            except (UnsupportedError, RuntimeError) as error:
                if isinstance(error, UnsupportedError | NotImplementedError) or is_lacked_on_cpu(error):
                    self._device.observe(Observation("lack", f"torch's {name} here ({str(error)[:120]})"))
                raise

    def _call_on_cpu(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = with_memory((*args, *kwargs.values()))
        on_gpu = [each for each in given if each.device.type == "cuda"]
        stays = asked.type == "cuda" if (asked := kwargs.get("device")) else True
        self._check(function, given, leaves_gpu=not stays)
        if asked and stays:
            kwargs["device"] = _CPU
        if (generator := kwargs.get("generator")) and generator.device.type == "cuda":
            kwargs["generator"] = torch.Generator().manual_seed(next_seed(generator))
        self._relabel(on_gpu, False)
        try:
            result = self._run(function, args, kwargs)
        finally:
            self._relabel(on_gpu, True)
        made = [each for each in with_memory([result]) if not any(each is other for other in given)]
        self._relabel(made if stays else (), True)
        return result

    def _check(self, function: Any, given: list[Any], leaves_gpu: bool) -> None:
        name = function.overloadpacket.__name__
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        if any(each.layout != torch.strided for each in tensors) or "sparse" in name:
            raise UnsupportedError("its tensors aren't dense")
        if self._device.is_sampling and (leaves_gpu or name == "_local_scalar_dense"):
            raise UnsupportedError("it needs real values")
        refuses_mix = (torch.Tag.pointwise in function.tags and name != "copy_") or _ONE_DEVICE.fullmatch(
            name
        )
        if refuses_mix and any(each.is_cpu and each.dim() and each.numel() for each in tensors):
            raise RuntimeError(
                f"Expected all tensors of {name} to be on the same device, but found cuda:0 and cpu"
            )

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        run = STAND_INS.get(function.name(), function)
        if not self._device.is_sampling or torch.Tag.inplace_view in function.tags:
            if function.overloadpacket.__name__.endswith("mm") and allows_tf32():
                args = [*args[:-2], *map(as_tf32, args[-2:])]
            return run(*args, **kwargs)
        return without_values(run, args, kwargs)


@functools.cache
def _operator(name: str) -> Any:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def is_lacked_on_cpu(error: BaseException) -> bool:
    return bool(_LACKED_ON_CPU.search(str(error)))


def next_seed(generator: torch.Generator) -> int:
    """Advance one of CUDA's generators, and return a seed for one of the CPU's."""
    generator.set_offset((offset := generator.get_offset()) + 4)
    # A first draw must equal that of a reference, which has the same seed on the CPU.
    return (generator.initial_seed() + offset * _SEED_STEP) % 2**64
