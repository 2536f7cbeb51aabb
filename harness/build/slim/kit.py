"""Builds the kit, once for each toolchain: the glue library, and the indexes of the real headers."""

import contextlib
import ctypes
import multiprocessing
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from harness.build.cache import Kit
from harness.build.slim import skeleton
from harness.build.slim.declarations import ALWAYS, CONSTANT
from harness.build.slim.headers import write_headers
from harness.build.slim.index import Index, build_index
from harness.build.slim.unit import INCLUDE, TranslationUnit
from harness.build.toolchain import Toolchain
from harness.errors import HarnessError
from harness.process import resources
from harness.process.channel import Channel

_GLUE = Path(__file__).with_name("glue")
# The linker keeps the first copy of an inline function, so the optimised ones come first. The others
# mostly forward their arguments, and torch's own builds don't optimise them by default either.
_GLUE_FLAGS = {
    "tensor_base": ["-O1", "-fkeep-inline-functions"],
    "binding": ["-O1"],
    "support": ["-O1", "-fopenmp"],
    "classes": ["-O0", "-fkeep-inline-functions"],
    "library": ["-O0", "-fno-access-control"],
    "functions": ["-O0"],
}
# Compiling over the real headers can take this much memory.
_COMPILER_BYTES = 2 << 30
# Slim builds cover these headers and all that they include.
_ROOTS = (
    "torch/types.h",
    "torch/extension.h",
    "torch/torch.h",
    "ATen/Parallel.h",
    "ATen/Operators.h",
    "torch/library.h",
)
_CUDA_ROOTS = (
    "ATen/cuda/CUDAContext.h",
    "c10/cuda/CUDAGuard.h",
    "c10/cuda/CUDAException.h",
    "ATen/cuda/Exceptions.h",
    "ATen/cuda/EmptyTensor.h",
)


class KitError(HarnessError):
    """A compiler failed while the kit was being built."""


def main(judge: Channel, requests: Channel, folder: Path) -> None:
    """Build the kit that the judge asks for. Answer with the cause of a failure, or with None."""
    try:
        build_kit(*judge.receive_pickled())
        judge.send_json(None)
    except (KitError, OSError, BrokenProcessPool) as error:
        judge.send_json(str(error))


def preload(kit: Kit) -> None:
    """Load the kit in the fork server, so that each builder and worker has it already."""
    with contextlib.suppress(OSError, ValueError):
        ctypes.CDLL(str(kit.glue))
        Index.load(kit.index_path(False))
        Index.load(kit.index_path(True))


def build_kit(kit: Kit, toolchain: Toolchain) -> None:
    """Build in a draft folder, then rename it. The caller holds the lock on the folder above."""
    count = min(len(_GLUE_FLAGS) + 1, resources.cpu_count(), resources.memory_bytes() // _COMPILER_BYTES or 1)
    with kit.draft() as draft:
        with ProcessPoolExecutor(count, multiprocessing.get_context("fork")) as pool:
            tasks = [pool.submit(_index_and_compile_functions, draft, toolchain)]
            tasks += [
                pool.submit(_compile, name, draft, toolchain) for name in _GLUE_FLAGS if name != "functions"
            ]
            if toolchain.builds_cuda:
                tasks.append(pool.submit(_index, True, draft, toolchain))
            for task in tasks:
                task.result()
        _link(draft, toolchain)
        draft.seal()
        kit.replace_with(draft)


def _flags(toolchain: Toolchain) -> list[str]:
    folders = [
        *toolchain.heavy_folders,
        *([f"{toolchain.cuda_home}/include"] if toolchain.builds_cuda else []),
    ]
    includes = [flag for folder in folders for flag in ("-isystem", str(folder))]
    return [toolchain.standard, "-DTORCH_API_INCLUDE_EXTENSION_H", f"-I{skeleton.INCLUDE}", *includes]


def _run(command: list[str], toolchain: Toolchain, folder: Path, make_input: Callable[[], str] = str) -> str:
    """Run a command and return its output. `make_input` is called once it has started."""
    environment = {**os.environ, **toolchain.search_paths(toolchain.builds_cuda), "TMPDIR": str(folder)}
    with tempfile.TemporaryFile("w+", errors="replace", dir=folder) as output:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.PIPE, env=environment, cwd=folder
        ) as process:
            log = process.communicate(make_input().encode())[1].decode(errors="replace")
        if process.returncode:
            raise KitError(next((line for line in log.splitlines() if "error" in line), log[-300:]).strip())
        output.seek(0)
        return output.read()


def _compile(
    name: str, kit: Kit, toolchain: Toolchain, *more_flags: str, make_input: Callable[[], str] = str
) -> None:
    flags = ["-pipe", "-fPIC", "-w", "-ffunction-sections", "-fdata-sections", "-fno-semantic-interposition"]
    flags += [*_GLUE_FLAGS[name], *more_flags, "-DKH_GLUE", *["-DKH_WITH_CUDA"] * toolchain.builds_cuda]
    command = [toolchain.cxx, *_flags(toolchain), *flags, "-c", str(_GLUE / f"{name}.cpp")]
    _run(command, toolchain, kit.folder, make_input)


def _index_and_compile_functions(kit: Kit, toolchain: Toolchain) -> None:
    def index_and_list() -> str:
        _index(False, kit, toolchain)
        index = Index.load(kit.index_path(False))
        _check_layout(index, kit, toolchain)
        return "\n".join(_address_statements(index))

    try:
        _compile("functions", kit, toolchain, make_input=index_and_list)
    except KitError:
        # The index may misread a declaration in a new torch. Keeping every function is slower, but sure.
        index_and_list()
        _compile("functions", kit, toolchain, "-fkeep-inline-functions")


def _address_statements(index: Index) -> Iterator[str]:
    """Yield C++ that takes the address of each function of `functions.cpp` that can be pasted."""
    files = index.closure(INCLUDE.findall((_GLUE / "functions.cpp").read_text()))
    declarations = (each for path in sorted(files) for each in index.headers[path].declarations)
    for number, (scope, name, text) in enumerate(declarations):
        is_function = text and name != CONSTANT and not re.match(r"using |template|auto |.*= delete;", text)
        if text and is_function and scope in skeleton.NAMESPACES:
            called = re.findall(r"operator[^(]+", text)[0] if name == ALWAYS else name
            # A second declaration, in a namespace of its own, gives the type that picks this overload.
            yield (
                f"namespace {scope} {{ namespace kh{number} {{ {text} [[gnu::used]] static"
                f" decltype(&{called}) kept = &::{scope}::{called}; }} }}"
            )


def _link(kit: Kit, toolchain: Toolchain) -> None:
    libraries = [
        "c10",
        "torch_cpu",
        "torch",
        "torch_python",
        *(["c10_cuda", "torch_cuda"] * toolchain.builds_cuda),
    ]
    # Without -Bsymbolic, a slim module's inline functions would replace the real ones of the same name.
    flags = ["-shared", "-s", "-fopenmp", "-Wl,-Bsymbolic-functions,--gc-sections,--no-as-needed"]
    flags += [f"-L{toolchain.torch_folder}/lib", *(f"-l{name}" for name in libraries)]
    # A few inline functions that no slim build can reach use symbols that torch doesn't export.
    for name in ("tensor_base.o", "classes.o", "functions.o"):
        _run(["objcopy", "--weaken", name], toolchain, kit.folder)
    objects = [f"{name}.o" for name in _GLUE_FLAGS]
    _run([toolchain.cxx, *objects, *flags, "-o", str(kit.glue)], toolchain, kit.folder)
    for name in objects:
        (kit.folder / name).unlink()


def _index(is_cuda: bool, kit: Kit, toolchain: Toolchain) -> None:
    roots = ("cuda_runtime.h", "cuda.h") * is_cuda + _ROOTS + _CUDA_ROOTS * toolchain.builds_cuda
    source = kit.folder / ("all.cu" if is_cuda else "all.cpp")
    source.write_text("".join(f"#include <{name}>\n" for name in roots))
    command = [toolchain.nvcc, "-Xcompiler=-dD,-dI"] if is_cuda else [toolchain.cxx, "-dD", "-dI"]
    text = _run([*command, *_flags(toolchain), "-E", str(source)], toolchain, kit.folder)
    build_index(text, [str(folder) for folder in toolchain.heavy_folders]).save(kit.index_path(is_cuda))
    source.unlink()


def _check_layout(index: Index, kit: Kit, toolchain: Toolchain) -> None:
    source, folder = '#include <torch/types.h>\n#include "kh/layout.h"\n', kit.folder / "check"
    write_headers(TranslationUnit(source, False, index), folder, [])
    (folder / "layout.cpp").write_text(source)
    _run([toolchain.cxx, f"-I{folder}", *_flags(toolchain), "-fsyntax-only", "layout.cpp"], toolchain, folder)
    shutil.rmtree(folder)
