"""A file in memory, made through libc: conda's Python is built without these names."""

import fcntl
import os

from harness.worker.sandbox import system_call

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _SEAL_SHRINK, _SEAL_GROW = 1033, 2, 4


def sealed_file(size: int) -> int:
    """Sealed, since a worker that shrank it would kill the judge with SIGBUS."""
    descriptor = system_call("memfd_create", "kernel-harness", _CLOSE_ON_EXEC | _ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW)
    return descriptor
