"""Builds the emulator's own library, once for each toolchain."""

import functools
import os
import subprocess
import tempfile
import zlib
from pathlib import Path

from harness.build.toolchain import Toolchain
from harness.emulator import native
from harness.emulator.protocol import EmulatorTools
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.results.storage import cache_root
from harness.spec.sources import digest

_FLAGS = (
    "-std=c++20 -O2 -pthread -shared -fPIC -fno-semantic-interposition -Wl,-Bsymbolic,-soname,libcuda.so.1"
)


def libraries_folder() -> Path:
    return cache_root() / "emulator"


@functools.cache
def _sources_digest() -> str:
    return digest(_FLAGS, *(path.read_text("utf-8") for path in sorted(native.FOLDER.iterdir())))


def emulator_tools(toolchain: Toolchain) -> EmulatorTools:
    """Raise EvaluationError if this machine can't emulate a GPU."""
    if missing := toolchain.missing_tool(with_cuda=True):
        raise EvaluationError("not_run", Code.MISSING_TOOL, missing)
    if str(toolchain.nvcc_version).split(".")[0] != str(toolchain.torch_cuda).split(".")[0]:
        message = f"The emulator needs an nvcc of torch's CUDA version. {toolchain.toolkit_advice}"
        raise EvaluationError("not_run", Code.MISSING_TOOL, message)
    stem = digest(toolchain.fingerprint, _sources_digest())[:20]
    try:
        # A file's name has its checksum, so a damaged one is passed over.
        whole = (each for each in libraries_folder().glob(f"{stem}-*") if each.name == _name(stem, each))
        return EmulatorTools(next(whole, None) or _build(toolchain, stem), toolchain.cxx)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = str(getattr(error, "stderr", "") or error)[:500]
        message = f"The emulator couldn't be built in {libraries_folder()}: {cause}. Run `doctor`."
        raise EvaluationError("not_run", Code.MISSING_TOOL, message) from None


def _name(stem: str, library: Path) -> str:
    return f"{stem}-{zlib.crc32(library.read_bytes())}.so"


def _build(toolchain: Toolchain, stem: str) -> Path:
    libraries_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=libraries_folder()) as draft:
        library, torch = Path(draft, "library.so"), toolchain.torch_folder
        flags = [*_FLAGS.split(), f"-isystem{torch}/include", f"-isystem{toolchain.cuda_home}/include"]
        sources = map(str, sorted(native.FOLDER.glob("*.cpp")))
        command = [toolchain.cxx, *flags, *sources, f"-L{torch}/lib", "-lc10", "-o", str(library)]
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
        guard = Path(draft, native.GUARD_LIBRARY)
        command = [toolchain.cxx, "-shared", f"-Wl,-soname,{guard.name}", "-xc", os.devnull, "-o", str(guard)]
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
        guard.replace(libraries_folder() / guard.name)
        return library.replace(libraries_folder() / _name(stem, library))
