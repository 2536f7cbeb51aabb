"""The messages of a build: from a worker to the judge, from the judge to a builder, and back."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness.build.diagnostics import CompilerError
from harness.results.schema import KernelResources

BuildPath = Literal["slim", "stock"]
INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# NUL stands for the gap between two items of a list of flags.
INCLUDE_FLAG = re.compile(
    r"""(?<![^\s\0])(?P<flag>(?:-I|-isystem|-iquote|--include-path)[=\s\0]*)(?P<quote>["']?)"""
    r"""(?P<folder>(?<=["'])[^"'\0]+|[^\s\0"']+)(?P=quote)"""
)
_ARCHITECTURE_FLAG = re.compile(
    r"(?<![^\s\0])'?--?(gencode|generate-code|arch|gpu-architecture|code|gpu-code)[=\s\0]+[^\s\0]+"
)


def flag_folders(flags: Sequence[object]) -> list[str]:
    """Return the folders that compiler flags add to the search for headers."""
    texts = [flag for flag in flags if isinstance(flag, str)]
    return [found["folder"] for found in INCLUDE_FLAG.finditer("\0".join(texts))] * (len(texts) == len(flags))


def for_architecture(flags: Sequence[str], capability: str | None) -> list[str]:
    """Drop nvcc's flags for any other GPU. If none is left, torch adds its own."""
    wanted = capability and rf"(sm|compute)_{capability.replace('.', '')}(?!\d)"
    joined = _ARCHITECTURE_FLAG.sub(
        lambda found: found[0] if wanted and re.search(wanted, found[0]) else "", "\0".join(flags)
    )
    return [each for each in joined.split("\0") if each.strip()]


@dataclass(frozen=True)
class BuildRequest:
    """The sources and flags of one `load_inline` or `load` call."""

    name: str
    # The text of each source, and of the user's headers that they include, by relative path.
    files: dict[str, str]
    sources: list[str]
    # A relative path here is a folder among `files`.
    include_paths: list[str]
    cflags: list[str]
    cuda_cflags: list[str]
    ldflags: list[str]
    with_cuda: bool
    # The compiler variables that the solution changed. None means that it removed one.
    environment: dict[str, str | None]
    # Whether the library must carry its PTX, with line numbers, for the emulator.
    keeps_ptx: bool = False

    @property
    def search_paths(self) -> list[str]:
        """Every folder in which the user asks for headers to be looked up."""
        listed = os.pathsep.join(self.environment.get(name) or "" for name in INCLUDE_VARIABLES)
        flagged = flag_folders([*self.cflags, *self.cuda_cflags])
        return [*self.include_paths, *flagged, *filter(None, listed.split(os.pathsep))]


@dataclass(frozen=True)
class LoadFailure:
    """A worker's report that a library was built and can't be loaded."""

    message: str


@dataclass(frozen=True)
class BuildResponse:
    """The judge's answer to a worker. The library comes as the message's attachment."""

    # The type and the text of the exception that the worker must raise.
    exception: tuple[str, str] | None = None
    glue: Path | None = None


@dataclass(frozen=True)
class StockFallback:
    """A builder's notice that it is starting a slow build over torch's real headers."""

    stock_reason: str


@dataclass
class BuildOutcome:
    path: BuildPath
    # Why the real headers were needed.
    reason: str | None = None
    errors: list[CompilerError] = field(default_factory=list)
    kernels: list[KernelResources] = field(default_factory=list)
    # The type and the text of the exception that torch would have raised.
    exception: tuple[str, str] | None = None
    # Set if the machine made the build fail, rather than the source.
    environment_failure: str | None = None
    # Set if it needs a library that the machine lacks. It says how to get that.
    missing_tool: str | None = None
    # The files that the build read, beyond the request and the toolchain.
    dependencies: list[str] = field(default_factory=list)
