"""A slim build of one request: its commands, and whether their outcome can be trusted."""

import ctypes
import functools
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.build.cache import Kit
from harness.build.commands import CommandResult, Shell, Task
from harness.build.diagnostics import CompilerError, demangled
from harness.build.protocol import INCLUDE_VARIABLES, BuildRequest
from harness.build.recipe import SLIM_FOLDER, Step
from harness.build.slim import attribution, coverage, skeleton
from harness.build.slim.headers import lean_includes, write_headers
from harness.build.slim.index import Index
from harness.build.slim.nvcc_stages import run_in_stages
from harness.build.slim.unit import INCLUDE, TranslationUnit
from harness.build.toolchain import Toolchain, without_launcher
from harness.process.symbols import symbols

_TORCH_SYMBOL = re.compile(r"_Z(?:T[VIS])?N[KRO]*(?:2at|3c10|5torch|6caffe2|2kh)\w+")
_STANDARD = re.compile(r"--?std[= ](?:c|gnu)\+\+(\d\d)")
_TORCH_LIBRARY = re.compile(r" -l(c10|torch)(_\w+)?(?= )")


class SlimAttempt:
    def __init__(self, request: BuildRequest, toolchain: Toolchain, kit: Kit, steps: Sequence[Step]) -> None:
        self.request, self.toolchain, self.kit, self.steps = request, toolchain, kit, steps

    @functools.cached_property
    def units(self) -> dict[Step, TranslationUnit]:
        return {
            step: TranslationUnit(
                self.request.files[step.source],
                step.is_cuda,
                Index.load(self.kit.index_path(step.is_cuda)),
                self._headers(step),
            )
            for step in self.steps
        }

    def _headers(self, step: Step) -> list[str]:
        """Return the text of the user's own headers that a source includes."""
        found: dict[str, str] = {}
        pending = [step.source]
        while pending:
            owner = pending.pop()
            for name in INCLUDE.findall(self.request.files[owner]):
                for folder in (os.path.dirname(owner), *self.request.search_paths):
                    path = os.path.normpath(os.path.join(folder, name))
                    if path in self.request.files and path not in found:
                        found[path] = self.request.files[path]
                        pending.append(path)
        return list(found.values())

    def stock_reason(self) -> str | None:
        """Return why this request needs the real headers, if it does."""
        for name, value in self.request.environment.items():
            if name not in (
                "TORCH_CUDA_ARCH_LIST",
                "PATH",
                *INCLUDE_VARIABLES,
            ) and not self._is_same_compiler(name, value):
                return f"the solution sets {name}"
        for step, unit in self.units.items():
            # The standard matters only to torch's headers.
            flags = [
                each for each in self._flags(step) if unit.heavy_includes or not _STANDARD.fullmatch(each)
            ]
            if reason := coverage.flag_stock_reason(flags, self.toolchain.standard):
                return reason
        # A header that didn't come with the request can't be inspected.
        unseen = [Path(path) for path in self.request.search_paths if os.path.isabs(path)]
        for step, unit in self.units.items():
            sent = {
                name
                for name in unit.includes
                if any(path.endswith(f"/{os.path.basename(name)}") for path in self.request.files)
            }
            for name in set(unit.includes) - sent - unit.index.spellings.keys():
                if any(os.path.isfile(folder / name) for folder in (*self.toolchain.heavy_folders, *unseen)):
                    return f"the slim headers don't cover <{name}>"
            if reason := coverage.stock_reason(unit, self._flags(step)):
                return reason
        return None

    def _flags(self, step: Step) -> list[str]:
        return self.request.cuda_cflags if step.is_cuda else self.request.cflags

    def steps_with_old_standard(self) -> list[Step]:
        """Return the steps that torch's headers seem to refuse outright, whatever else they hold."""
        return [
            step
            for step, unit in self.units.items()
            for year in _STANDARD.findall(" ".join(self._flags(step)))[-1:]
            if int(year) < unit.required_year
        ]

    def _is_same_compiler(self, variable: str, value: str | None) -> bool:
        """Many solutions set CXX=g++ and CC=gcc, which changes nothing."""
        usual = {"CXX": self.toolchain.cxx, "CC": "gcc", "PYTORCH_NVCC": self.toolchain.nvcc}.get(variable)
        value = value and without_launcher(value)
        paths = {os.path.realpath(shutil.which(name) or name) for name in (usual, value) if name}
        return usual is not None and len(paths) == 1

    @functools.cached_property
    def _lean(self) -> dict[Step, list[str] | None]:
        return {step: lean_includes(unit) for step, unit in self.units.items()}

    def tiers(self) -> tuple[bool, ...]:
        """Return, for each try, whether it includes only the standard headers that seem to be needed."""
        return (True, False) if any(includes is not None for includes in self._lean.values()) else (False,)

    def task(self, step: Step, command: str, lean: bool) -> Task:
        def compile_step(shell: Shell) -> CommandResult:
            folder = Path(f"{step.output}.{'lean' if lean else 'complete'}").absolute()
            write_headers(self.units[step], folder, self._lean[step] if lean else None)
            includes = " ".join(f"-I{shlex.quote(str(path))}" for path in (folder, skeleton.INCLUDE))
            slim = command.replace(f"-I{SLIM_FOLDER}", includes)
            return run_in_stages(slim, step.output, shell) if step.is_cuda else shell(slim)

        return compile_step

    def link_command(self, stock: str) -> str:
        """Link to the glue in place of torch's libraries, which spares the linker from reading those.

        A library looks for the glue beside itself, so it works with any machine's copy.
        """
        glue = shlex.join([f"-L{self.kit.folder}", f"-l:{self.kit.glue.name}", "-Wl,-rpath,$ORIGIN"])
        return f"{_TORCH_LIBRARY.sub('', stock)} -Wl,--no-as-needed {glue}"

    def is_certain(self, step: Step, error: CompilerError, lean: bool) -> bool:
        if error.file is None:
            # The linker, ptxas and the compilers' drivers never see a header.
            return bool(
                re.search(r"multiple definition|cannot find -l|^(ptxas|nvcc) |unrecognized", error.message)
            )
        if step not in self.units:
            return False
        return attribution.is_certain(
            error, self.units[step], set(self.request.files), lean and self._lean[step] is not None
        )

    def missing_symbol(self, library: Path) -> str | None:
        """Return a torch function that the library needs, and that neither torch nor the glue exports."""
        needed = [name for name in symbols(str(library), defined=False) if _TORCH_SYMBOL.fullmatch(name)]
        glue = ctypes.CDLL(str(self.kit.glue), os.RTLD_LAZY)
        return next(iter(demangled([name for name in needed if not hasattr(glue, name)])), None)
