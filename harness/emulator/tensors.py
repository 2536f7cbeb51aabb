"""Runs torch's operators on the emulated GPU's tensors.

Those are the host's memory, labelled as CUDA's, so Python and C++ see real CUDA tensors. For the length of an
operator they are labelled as the CPU's again.
"""

import ctypes
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from harness.emulator.device import Device
from harness.emulator.memory import untouched_memory
from harness.emulator.protocol import Observation
from harness.emulator.ptx import UnsupportedError
from harness.targets.operators import OperatorMode

_CPU = torch.device("cpu")
# Beside the pointwise operators, these refuse a mix of devices.
_ONE_DEVICE = re.compile(r"(add|badd)?b?mm|convolution|cat|native_\w+_norm|embedding|gather")
_LACKED_ON_CPU = re.compile(r"not implemented for|\bCPU\b")
# The last place of TF32, among the bits of a float.
_TF32_UNIT = 1 << 13
# While sampling, larger tensors get no values.
_MAX_COMPUTED_ELEMENTS = 1 << 16


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def as_tf32(value: Any) -> Any:
    if not (isinstance(value, torch.Tensor) and value.dtype == torch.float32):
        return value
    return (value.view(torch.int32) + _TF32_UNIT // 2 & -_TF32_UNIT).view(torch.float32)


def _product_with_dtype(*arguments: Any) -> torch.Tensor:
    left, right, dtype = arguments
    return torch.matmul(left.float(), right.float()).to(dtype)


def _lstm_cell(inputs: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor, *biases: Any) -> Any:
    gates = sum((each for each in biases if each is not None), inputs + hidden)
    write, forget, candidate, read = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(inputs: torch.Tensor, hidden: torch.Tensor, state: torch.Tensor, *biases: Any) -> Any:
    sides = (
        each if bias is None else each + bias
        for each, bias in zip((inputs, hidden), biases or (None, None), strict=True)
    )
    (reset, update, new), (own_reset, own_update, own_new) = (each.chunk(3, 1) for each in sides)
    new = (new + (reset + own_reset).sigmoid() * own_new).tanh()
    return torch.lerp(new, state, (update + own_update).sigmoid()), state.new_empty(
        len(state), 5 * state.shape[1]
    )


# Operators that torch has only for a GPU.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "aten::mm.dtype": _product_with_dtype,
    "aten::bmm.dtype": _product_with_dtype,
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::record_stream": lambda *_: None,
}


class EmulatedTensors(OperatorMode):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device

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
            if is_cuda:
                self._device.memory.add(storage)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        # Fake tensors, which opcheck makes, name a device and have no memory.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) or FakeTensor in types:
            return function(*args, **kwargs)
        given = _with_memory((args, kwargs))
        on_gpu = [each for each in given if each.device.type == "cuda"]
        asked = kwargs.get("device")
        stays = asked.type == "cuda" if asked else bool(on_gpu)
        if on_gpu and function.namespace != "aten":
            # The solution's own operator. Its kernel for CUDA calls torch's, which must come here too.
            with self:
                keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
                return function.redispatch(keys, *args, **kwargs)
        try:
            if not (on_gpu or stays):
                return self._run(function, args, kwargs)
            self._check(function, given, leaves_gpu=not stays)
            if asked and stays:
                kwargs["device"] = _CPU
            if (generator := kwargs.get("generator")) and generator.device.type == "cuda":
                kwargs["generator"] = torch.Generator().manual_seed(
                    generator.initial_seed() + generator.get_offset()
                )
                generator.set_offset(generator.get_offset() + 4)
            self._relabel(on_gpu, False)
            try:
                result = self._run(function, args, kwargs)
            finally:
                self._relabel(on_gpu, True)
        except (UnsupportedError, RuntimeError) as error:
            if isinstance(error, UnsupportedError | NotImplementedError) or _LACKED_ON_CPU.search(str(error)):
                self._device.observe(
                    Observation("lack", f"torch's {function.name()} here ({str(error)[:120]})")
                )
            raise
        made = [each for each in _with_memory(result) if not any(each is other for other in given)]
        self._relabel(made if stays else (), True)
        return result

    def _check(self, function: Any, given: list[Any], leaves_gpu: bool) -> None:
        name = function.overloadpacket.__name__
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        if (
            any(
                each.layout != torch.strided or type(each) not in (torch.Tensor, torch.nn.Parameter)
                for each in tensors
            )
            or "sparse" in name
        ):
            raise UnsupportedError("its tensors aren't plain and dense")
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
        run = _STAND_INS.get(function.name(), function)
        if not self._device.is_sampling or function.is_view or torch.Tag.inplace_view in function.tags:
            if function.overloadpacket.__name__.endswith("mm") and allows_tf32():
                args = [*args[:-2], *map(as_tf32, args[-2:])]
            return run(*args, **kwargs)
        return _without_values(run, args, kwargs)


def _with_memory(values: Any) -> list[Any]:
    return [
        each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor | torch.UntypedStorage)
    ]


def _without_values(run: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operator if it is small. Otherwise give its results their shapes, and zeros."""
    originals: dict[int, torch.Tensor] = {}

    def to_meta(tensor: torch.Tensor) -> torch.Tensor:
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        originals[id(meta)] = tensor
        return meta

    def to_zeros(meta: torch.Tensor) -> torch.Tensor:
        if id(meta) in originals:
            return originals[id(meta)]
        size = meta.untyped_storage().nbytes()
        flat = torch.frombuffer(untouched_memory(size), dtype=torch.uint8, count=size or 1)
        return torch.empty(0, dtype=meta.dtype).set_(flat.untyped_storage(), 0, meta.shape, meta.stride())

    def is_small(values: Any) -> bool:
        return all(each.numel() <= _MAX_COMPUTED_ELEMENTS for each in _with_memory(values))

    if not _with_memory((args, kwargs)) and "device" not in kwargs:
        return run(*args, **kwargs)
    on_meta, options = pytree.tree_map_only(torch.Tensor, to_meta, (args, kwargs))
    try:
        shapes = run(*on_meta, **options | ({"device": torch.device("meta")} if "device" in options else {}))
    except Exception as error:
        raise UnsupportedError(f"it needs real values: {error}") from None
    return (
        run(*args, **kwargs)
        if is_small((args, kwargs, shapes))
        else pytree.tree_map_only(torch.Tensor, to_zeros, shapes)
    )
