"""Reads the extensions that a package's `setup.py` declares, so that they can be built as `load` builds."""

import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from typing import Any

from torch.utils import cpp_extension

# `load` adds these itself.
_TORCH_LIBRARY = re.compile(r"c10(_cuda)?|torch(_cpu|_cuda|_python)?|cudart")
_TORCH_MACRO = re.compile(r"-DTORCH_(API_INCLUDE_EXTENSION_H|EXTENSION_NAME=.*)")


def load_arguments(extension: Any, include_dirs: Iterable[str] = ()) -> dict[str, Any]:
    """Return the arguments of `load` for an Extension, whose paths start from the working folder."""
    given = extension.extra_compile_args
    flags = given if isinstance(given, Mapping) else dict.fromkeys(("cxx", "nvcc"), given)
    macros = [
        *(f"-D{name}" if value is None else f"-D{name}={value}" for name, value in extension.define_macros),
        *(f"-U{name}" for name in extension.undef_macros),
    ]

    def compiler_flags(compiler: str) -> list[str]:
        own = (*macros, *flags.get(compiler, ()))
        return [shlex.quote(str(each)) for each in own if not _TORCH_MACRO.fullmatch(str(each))]

    def without(paths: Iterable[Any], usual: Iterable[str]) -> list[str]:
        left_out = set(map(os.path.abspath, usual))
        return [each for each in dict.fromkeys(map(os.path.abspath, paths)) if each not in left_out]

    with_cuda = "cudart" in extension.libraries
    device = "cuda" if with_cuda else "cpu"
    linker_flags = [
        *map(os.path.abspath, extension.extra_objects),
        *(f"-L{each}" for each in without(extension.library_dirs, cpp_extension.library_paths(device))),
        *(f"-Wl,-rpath,{each}" for each in extension.runtime_library_dirs),
        *(f"-l{each}" for each in extension.libraries if not _TORCH_LIBRARY.fullmatch(each)),
        *extension.extra_link_args,
    ]
    usual = [*cpp_extension.include_paths(device), sysconfig.get_path("include"), f"{sys.prefix}/include"]
    return {
        "name": extension.name.rpartition(".")[2],
        "sources": [os.path.abspath(each) for each in extension.sources],
        "extra_include_paths": without([*extension.include_dirs, *include_dirs], usual),
        "extra_cflags": compiler_flags("cxx"),
        "extra_cuda_cflags": compiler_flags("nvcc"),
        # To ninja, a dollar starts a variable.
        "extra_ldflags": [shlex.quote(each).replace("$", "$$") for each in linker_flags],
        "with_cuda": with_cuda or None,
    }
