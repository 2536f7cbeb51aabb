"""Finds the compilers and torch's headers, without importing torch."""

import contextlib
import functools
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import targets
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.results.storage import cache_root
from harness.spec.cutlass import cutlass_folders
from harness.spec.sources import digest

# What CUDA sources are compiled for where there is no GPU to ask.
DEFAULT_ARCH = "9.0"
# Variables through which a user or a solution controls the compilers.
COMPILER_VARIABLES = (
    *("CXX", "CC", "PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CUDA_INC_PATH"),
    *("TORCH_CUDA_ARCH_LIST", "PYTORCH_NVCC", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
)


# These need a server or a folder that a contained build can't reach, and the harness has its own cache.
_LAUNCHER = re.compile(r"^\s*(\S*\b(s?ccache|buildcache|distcc|icecc)\s+)+")


def without_launcher(command: str) -> str:
    return _LAUNCHER.sub("", command)


def launcher_free_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return what to change in an environment so that its compilers are called directly."""
    compilers = {name: environment[name] for name in ("CXX", "CC", "PYTORCH_NVCC") if name in environment}
    direct = {name: without_launcher(command) for name, command in compilers.items()}
    # A launcher may also be on the PATH under a compiler's name, and torch looks for one there by itself.
    return {**direct, "CCACHE_DISABLE": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}


@dataclass(frozen=True)
class Toolchain:
    torch_folder: Path
    torch_version: str
    torch_cuda: str | None
    cxx: str
    cxx_version: str | None
    ninja: str | None
    cuda_home: Path | None
    nvcc_version: str | None
    # Unversioned names for the libraries in NVIDIA's pip packages, which `-lcudart` needs.
    library_links: Path
    # What torch builds for by default, and what nvcc's `-arch=native` stands for.
    archs: str
    native_archs: tuple[str, ...] = (DEFAULT_ARCH,)
    has_gpus: bool = False

    @property
    def nvcc(self) -> str:
        return f"{self.cuda_home}/bin/nvcc"

    @property
    def builds_cuda(self) -> bool:
        return self.missing_tool(with_cuda=True) is None

    @property
    def python_include(self) -> Path:
        return Path(sysconfig.get_path("include", scheme="posix_prefix"))

    @property
    def heavy_folders(self) -> list[Path]:
        include = self.torch_folder / "include"
        return [include, include / "torch/csrc/api/include", self.python_include]

    @functools.cached_property
    def own_folders(self) -> list[Path]:
        """The folders whose contents the fingerprint stands for."""
        system = [Path("/usr/include/c++"), Path("/usr/lib/gcc"), *self.torch_folder.parent.glob("nvidia")]
        return [*self.heavy_folders, *system, *([self.cuda_home] if self.cuda_home else [])]

    @functools.cached_property
    def standard(self) -> str:
        found = re.search(r"-std=c\+\+\d+", (self.torch_folder / "utils/cpp_extension.py").read_text("utf-8"))
        return found[0] if found else "-std=c++20"

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash that changes whenever the same request could build differently."""
        torch_build = (self.torch_folder / "version.py").read_text()
        variables = [
            without_launcher(os.environ.get(name, ""))
            for name in COMPILER_VARIABLES
            if name not in ("PATH", "TORCH_CUDA_ARCH_LIST")
        ]
        tools = (
            self.torch_folder,
            self.cxx_version,
            self.cuda_home,
            self.nvcc_version,
            sys.version,
            platform.machine(),
        )
        return digest(torch_build, *variables, *map(str, tools))

    def find_tool(self, name: str) -> str | None:
        """Return the path of one of the CUDA toolkit's programs."""
        folders = [f"{self.cuda_home}/{folder}" for folder in ("bin", name)]
        return shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))

    def missing_tool(self, with_cuda: bool) -> str | None:
        """Return what is missing for a build and how to get it, if anything is."""
        if self.cxx_version is None:
            return f"There is no C++ compiler named {self.cxx!r}. Install g++, or set CXX."
        if self.ninja is None:
            return "ninja is missing. Run `pip install ninja`."
        if not (self.python_include / "Python.h").exists():
            return "Python's headers are missing. Install python3-dev, or your system's equivalent."
        if with_cuda and self.torch_cuda is None:
            return f"torch {self.torch_version} is built without CUDA. Install a CUDA build of torch."
        if with_cuda and self.cuda_home is None:
            return f"There is no CUDA toolkit. {self.toolkit_advice}"
        return None

    @property
    def toolkit_advice(self) -> str:
        """How to get the nvcc that suits this torch."""
        version = self.torch_cuda or ""
        if version.startswith("12."):
            packages = f"cuda-nvcc-impl cuda-cudart-dev cuda-version={version}"
            return (
                "NVIDIA's pip packages for CUDA 12 hold no nvcc. Run"
                f" `conda create -p ~/cuda-{version} -c conda-forge {packages}` and set"
                f" CUDA_HOME=~/cuda-{version}, or install NVIDIA's CUDA {version} toolkit."
            )
        return (
            f"Run `pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm]=={version}.*'`, and leave CUDA_HOME unset."
        )

    def environment(self) -> dict[str, str]:
        """Return what torch has to find in the environment before `cpp_extension` is imported."""
        folders = [os.environ.get("PATH", os.defpath), os.path.dirname(self.ninja or "")]
        variables = launcher_free_variables(os.environ)
        if self.cuda_home:
            variables["CUDA_HOME"] = str(self.cuda_home)
            folders.append(f"{self.cuda_home}/bin")
        return {**variables, "PATH": os.pathsep.join(filter(None, folders))}

    def search_paths(self, with_cuda: bool) -> dict[str, str]:
        """Return search paths that end with CUTLASS and NVIDIA's pip packages, such as cuBLAS's."""
        added = {"CPLUS_INCLUDE_PATH": cutlass_folders()}
        if with_cuda:
            added["CPLUS_INCLUDE_PATH"] += map(str, sorted(self.torch_folder.parent.glob("nvidia/*/include")))
            added["LIBRARY_PATH"] = [str(self.library_links)]
        return {
            name: os.pathsep.join(filter(None, [os.environ.get(name), *paths]))
            for name, paths in added.items()
            if paths
        }

    def link_libraries(self) -> None:
        with contextlib.suppress(OSError):
            self.library_links.mkdir(parents=True, exist_ok=True)
            for library in self.torch_folder.parent.glob("nvidia/*/lib/lib*.so.*"):
                with contextlib.suppress(FileExistsError):
                    (self.library_links / f"{library.name.partition('.so')[0]}.so").symlink_to(library)


def find_toolchain() -> Toolchain:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise EvaluationError(
            "harness_error", Code.MISSING_TOOL, "torch is not installed. Run `pip install torch`."
        )
    folder = Path(spec.origin).resolve().parent
    facts = dict(re.findall(r"^(\w+)[^=\n]*= '(.*)'", (folder / "version.py").read_text(), re.MULTILINE))
    cxx = without_launcher(os.environ.get("CXX", "c++"))
    banner = _output(cxx, "--version")
    home, nvcc_version = _find_toolkit(folder.parent, facts.get("cuda"))
    capabilities = sorted({gpu.capability or "" for gpu in targets.gpus()}, key=float)
    return Toolchain(
        torch_folder=folder,
        torch_version=facts["__version__"],
        torch_cuda=facts.get("cuda"),
        cxx=cxx,
        cxx_version=banner.splitlines()[0] if banner else None,
        ninja=shutil.which("ninja", path=sysconfig.get_path("scripts")) or shutil.which("ninja"),
        cuda_home=home,
        nvcc_version=nvcc_version,
        library_links=cache_root() / "links" / digest(str(folder), facts["__version__"])[:12],
        archs=_archs(capabilities),
        native_archs=tuple(capabilities) or (DEFAULT_ARCH,),
        has_gpus=bool(capabilities),
    )


def _archs(capabilities: list[str]) -> str:
    if (named := os.environ.get("TORCH_CUDA_ARCH_LIST", "")) not in ("", "native"):
        return named
    return ";".join(capabilities) + "+PTX" if capabilities else DEFAULT_ARCH


def _find_toolkit(site_packages: Path, torch_cuda: str | None) -> tuple[Path | None, str | None]:
    """Find the toolkit that the user names, else the first of torch's major version, else the first."""
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    found = []
    for prefix in _toolkit_candidates(named, site_packages):
        home = _with_headers(prefix)
        if version := re.search(r", V([\d.]+)", _output(f"{home}/bin/nvcc", "--version")):
            found.append((home.resolve(), version[1]))
            if (named and prefix == Path(named).expanduser()) or version[1].split(".")[0] == (
                torch_cuda or ""
            ).split(".")[0]:
                return found[-1]
    return found[0] if found else (None, None)


def _with_headers(prefix: Path) -> Path:
    """Return the toolkit's folder. conda keeps it below the environment's own."""
    inner = [each.parents[1] for each in prefix.glob("targets/*/include/cuda_runtime.h")]
    return inner[0] if inner and not (prefix / "include/cuda_runtime.h").exists() else prefix


def _toolkit_candidates(named: str | None, site_packages: Path) -> Iterator[Path]:
    if named:
        yield Path(named).expanduser()
    # The nvcc on the PATH may be a wrapper script, so it is asked where it lives.
    if here := re.search(r"_HERE_=(.*)", _output("nvcc", "--dryrun", "-E", "-x", "cu", os.devnull)):
        yield Path(here[1].strip()).parent
    yield Path(os.environ.get("CONDA_PREFIX") or sys.prefix)
    yield from sorted(Path("/usr/local").glob("cuda*"), reverse=True)
    yield from (nvcc.parent.parent for nvcc in site_packages.glob("nvidia/*/bin/nvcc"))


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr if done.returncode == 0 else ""
