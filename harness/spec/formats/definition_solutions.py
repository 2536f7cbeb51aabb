"""Builds a JSON solution's sources in its worker, and returns its entry point."""

import importlib
import linecache
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from harness.spec.build_flags import DRIVER_IF_CALLED, NATIVE_OR_100A
from harness.spec.cutlass import MISSING_CUTLASS, cutlass_folders, lacks_cutlass
from harness.spec.formats.adapters import CompileError, MissingToolError, defined
from harness.spec.sources import digest

_HOST_SUFFIXES = (".cpp", ".cc", ".cxx", ".c")
_USUAL_CUDA_FLAGS = ["-O3", "--use_fast_math"]


def build(spec: Mapping[str, Any], files: Mapping[str, str], label: str) -> Any:
    """Messages call each file by `label` and its own path."""
    folder = Path(tempfile.mkdtemp(prefix="sources_"))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, errors="replace")
    entry, _, function = spec["entry_point"].partition("::")
    if entry.endswith(".py"):
        return defined(vars(_import(folder, entry, files, label)), function)
    host, device = (
        [str(folder / name) for name in files if name.endswith(kind)] for kind in (_HOST_SUFFIXES, ".cu")
    )
    name, options = f"solution_{digest(*files.values())[:12]}", spec["compile_options"]
    if spec["binding"] == "tvm-ffi":
        return _build_with_tvm_ffi(name, function, host, device, folder)
    from torch.utils.cpp_extension import load

    libraries = [f"-l{each}" for each in ("cublas", "cudnn") if each in spec["dependencies"]]
    cuda_flags = [] if options is None else options.get("cuda_cflags", _USUAL_CUDA_FLAGS)
    module = load(
        name,
        [*host, *device],
        extra_cflags=(options or {}).get("cflags", []),
        extra_cuda_cflags=[*_architecture_flags(spec["target_hardware"], cuda_flags), *cuda_flags],
        extra_ldflags=[*(options or {}).get("ld_flags", [DRIVER_IF_CALLED]), *libraries],
        extra_include_paths=[str(folder)],
    )
    return defined(vars(module), function)


def _build_with_tvm_ffi(name: str, function: str, host: list[str], device: list[str], folder: Path) -> Any:
    tvm_ffi, cpp = map(importlib.import_module, ("tvm_ffi", "tvm_ffi.cpp"))
    # The sources lie in a new folder each time, so its own cache would never be hit.
    if not (library := Path.home() / ".cache" / f"{name}.so").exists():
        try:
            built = cpp.build(
                name,
                cpp_files=host,
                cuda_files=device,
                extra_include_paths=[str(folder), *cutlass_folders()],
                extra_ldflags=["-lcuda", "-lcublas"] * bool(device),
                build_directory=tempfile.mkdtemp(),
            )
        except RuntimeError as error:
            if lacks_cutlass(str(error)):
                raise MissingToolError(MISSING_CUTLASS) from None
            lines = [line for line in str(error).splitlines() if re.search(r"\berror\b|cannot find", line)]
            raise CompileError("\n".join(lines or [str(error)]).replace(f"{folder}/", "")) from None
        library.parent.mkdir(exist_ok=True)
        shutil.copy(built, library)
    module = tvm_ffi.load_module(str(library))
    return defined({function: getattr(module, function, None)}, function)


def _architecture_flags(hardware: list[str], own_flags: list[str]) -> list[str]:
    """A B200's newest instructions need sm_100a, where torch would ask for sm_100."""
    if "B200" not in hardware or any("-gencode" in each or "-arch" in each for each in own_flags):
        return []
    return ["-gencode=arch=compute_100a,code=sm_100a" if hardware == ["B200"] else NATIVE_OR_100A]


def _import(folder: Path, entry: str, files: Mapping[str, str], label: str) -> Any:
    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> Any:
            name = os.path.relpath(self.path, folder)
            text, shown = files.get(name, ""), f"{label}/{name}"
            # Triton reads a kernel's source back from here.
            linecache.cache[shown] = (len(text), None, text.splitlines(keepends=True), shown)
            return compile(text, shown, "exec", dont_inherit=True)

    for each in {(folder / name).parent for name in files} | {folder}:
        sys.path_importer_cache[str(each)] = FileFinder(str(each), (Loader, [".py"]))
    # The files may import each other by their names, or as parts of a package.
    sys.path[:0] = [str(folder)]
    package = sys.modules[folder.name] = type(sys)(folder.name)
    package.__path__ = [str(folder)]
    return importlib.import_module(".".join([folder.name, *Path(entry).with_suffix("").parts]))
