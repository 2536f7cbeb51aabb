"""Work that the fork server does once, so that no worker has to. Each may be called any number of times."""

import contextlib
import functools
import importlib
import tempfile

# Triton's own are 25 and 100 ms for each configuration, which is longer than all the checks of a verdict.
_AUTOTUNE_WARMUP_MS, _AUTOTUNE_MS = 2, 10


def meta_tensors() -> None:
    importlib.import_module("torch._dynamo")


@functools.cache
def triton() -> None:
    """Import Triton, hash its files and build its driver's module. None of that starts CUDA."""
    # A worker does whatever fails here again, and reports it.
    with contextlib.suppress(Exception), tempfile.TemporaryDirectory() as folder:
        package, nvidia = map(importlib.import_module, ("triton", "triton.backends.nvidia.driver"))
        importlib.import_module("triton.compiler.code_generator")
        package.runtime.cache.triton_key()
        nvidia.CudaDriver.get_benchmarker = lambda driver: functools.partial(
            package.testing.do_bench, warmup=_AUTOTUNE_WARMUP_MS, rep=_AUTOTUNE_MS
        )
        with package.knobs.cache.scope():
            package.knobs.cache.dir = folder
            nvidia.CudaUtils()
        # There is only one instance, which would otherwise be built again in each worker's own cache.
        nvidia.CudaUtils.__init__ = lambda utils: None
