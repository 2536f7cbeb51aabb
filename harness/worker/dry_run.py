"""Finds a solution's Triton launches without a GPU, and compiles them.

Tensors for the GPU are on the `meta` device, where they have shapes and no values, and they say that they are
CUDA's.
"""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from harness.targets.cuda_as_cpu import moved
from harness.worker.autotuning import is_passed_over

_GPU = torch.device("cuda", 0)
# It is aligned, and too large for 32 bits, as a real one is.
_ADDRESS = 0x7F00_0000_0000
_ANSWERS: dict[Any, Callable[[torch.Tensor], Any]] = {
    vars(torch._C.TensorBase)["device"].__get__: lambda tensor: _GPU,
    vars(torch._C.TensorBase)["is_cuda"].__get__: lambda tensor: True,
    vars(torch._C.TensorBase)["is_meta"].__get__: lambda tensor: False,
    torch.Tensor.get_device: lambda tensor: 0,
    torch.Tensor.data_ptr: lambda tensor: _ADDRESS + tensor.storage_offset() * tensor.itemsize,
}
# A compiler's thread takes a few hundred MB.
_MAX_THREADS = 8


class DryRun(TorchFunctionMode):
    """Once it is installed, this process seems to have a GPU of the given capability, such as `9.0`.

    `on_guess` is called whenever the solution might have gone another way on a real one.
    """

    def __init__(self, capability: str, on_guess: Callable[[], None]) -> None:
        super().__init__()
        self._major, self._minor = map(int, capability.split("."))
        self._on_guess = on_guess
        self._patches = contextlib.ExitStack()
        self.kernels: set[str] = set()

    def install(self) -> None:
        self._patch_torch()
        self._patch_triton()
        self._patches.enter_context(self)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _ANSWERS and args[0].is_meta:
            return _ANSWERS[function](args[0])
        if function is torch.Tensor.item and args[0].is_meta:
            self._on_guess()
            return torch.ones((), dtype=args[0].dtype).item()
        if function is torch.Tensor.cuda:
            return args[0].to("meta")
        if function is not torch.device:
            args = [moved(each, "meta") for each in args]
            kwargs = {name: moved(each, "meta") for name, each in (kwargs or {}).items()}
        try:
            result = function(*args, **(kwargs or {}))
        except Exception:
            self._on_guess()
            raise
        if torch.is_autocast_enabled("cuda") or _may_get_other_layout(function, args, result):
            self._on_guess()
        return result

    def _patch_torch(self) -> None:
        def properties(*_: object, **__: object) -> SimpleNamespace:
            self._on_guess()
            return SimpleNamespace(major=self._major, minor=self._minor, multi_processor_count=132)

        def lazy_init() -> None:
            self._on_guess()

        self._patches.enter_context(
            mock.patch.multiple(
                torch.cuda,
                is_available=lambda: True,
                device_count=lambda: 1,
                current_device=lambda: 0,
                get_device_capability=lambda *_, **__: (self._major, self._minor),
                get_device_properties=properties,
                synchronize=lambda *_, **__: None,
                set_device=lambda device: None,
                _exchange_device=lambda device: 0,
                _maybe_exchange_device=lambda device: 0,
                _lazy_init=lazy_init,
            )
        )

    def _patch_triton(self) -> None:
        triton = importlib.import_module("triton")
        target = triton.backends.compiler.GPUTarget("cuda", 10 * self._major + self._minor, 32)
        triton.runtime.driver.set_active(_Driver(target, self._on_guess))
        compile_only = triton.runtime.JITFunction.run

        @functools.wraps(compile_only)
        def launch(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            if any(isinstance(each, torch.Tensor) and each.is_cpu for each in (*args, *kwargs.values())):
                # A real launch would refuse it.
                self._on_guess()
            compiled = compile_only(kernel, *args, **kwargs | {"warmup": True})
            if compiled.hash not in self.kernels:
                self.kernels.add(compiled.hash)
                _build_launcher(compiled)
            return _Launched(compiled, self._on_guess)

        triton.runtime.JITFunction.run = launch
        triton.runtime.Autotuner.run = _compile_every_config


class _Driver:
    """As much of Triton's driver as compiling takes."""

    def __init__(self, target: Any, on_guess: Callable[[], None]) -> None:
        self._target, self._on_guess = target, on_guess

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return _GPU

    def __getattr__(self, name: str) -> Any:
        self._on_guess()
        raise AttributeError(name)


class _Launched:
    """What a launch returns. A real one has been loaded, and knows more."""

    def __init__(self, compiled: Any, on_guess: Callable[[], None]) -> None:
        self._compiled, self._on_guess = compiled, on_guess

    def __getattr__(self, name: str) -> Any:
        self._on_guess()
        return getattr(self._compiled, name)


def _compile_every_config(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs

    def compile_with(config: Any) -> Any:
        if len(tuner.configs) > 1 and kwargs.keys() & config.kwargs.keys():
            # This raises Triton's own error for that, before it runs anything.
            tuner._bench(*args, config=config, **kwargs)
        return tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    with ThreadPoolExecutor(min(_MAX_THREADS, len(os.sched_getaffinity(0)))) as threads:
        tries = [threads.submit(compile_with, each) for each in configs]
        for each in tries:
            if (error := each.exception()) and not is_passed_over(error):
                threads.shutdown(cancel_futures=True)
                raise error
    # As in Triton, the first is launched if none compiles.
    tuner.best_config, winner = min(
        zip(configs, tries, strict=True), key=lambda pair: bool(pair[1].exception())
    )
    return winner.result()


def _build_launcher(compiled: Any) -> None:
    """Some versions of Triton build one in C for each signature. That takes NVIDIA's driver to link to."""
    with contextlib.suppress(Exception):
        nvidia = importlib.import_module("triton.backends.nvidia.driver")
        if hasattr(nvidia, "make_launcher"):
            nvidia.CudaLauncher(compiled.src, compiled.metadata)


def _may_get_other_layout(function: Any, args: Any, result: Any) -> bool:
    """cuDNN keeps a channels-last layout, and operators on meta tensors needn't."""
    is_new = isinstance(result, torch.Tensor) and result._base is None
    return (
        is_new
        and function is not torch.Tensor.contiguous
        and any(
            isinstance(each, torch.Tensor) and each.dim() >= 4 and not each.is_contiguous()
            for each in pytree.tree_leaves(args)
        )
    )
