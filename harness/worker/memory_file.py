"""A file in memory, made through libc: conda's Python is built without these names."""

import ctypes
import fcntl
import os

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _SEAL_SHRINK, _SEAL_GROW = 1033, 2, 4
_libc = ctypes.CDLL(None, use_errno=True)


def sealed_file(size: int) -> int:
    """Sealed, since a worker that shrank it would kill the judge with SIGBUS."""
    descriptor: int = _libc.memfd_create(b"kernel-harness", _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create: {os.strerror(ctypes.get_errno())}")
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW)
    return descriptor
