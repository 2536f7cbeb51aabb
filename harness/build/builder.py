"""Runs one build in a contained process. It tries the slim headers first, and then the real ones."""

import dataclasses
import functools
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness.build import diagnostics
from harness.build.cache import Kit
from harness.build.commands import CommandResult, Shell, Task, run_together
from harness.build.diagnostics import CompilerError
from harness.build.protocol import BuildOutcome, BuildPath, BuildRequest, StockFallback
from harness.build.recipe import SLIM_FOLDER, Recipe, Step, write_recipe
from harness.build.slim.attempt import SlimAttempt
from harness.build.slim.headers import OLD_STANDARD
from harness.build.slim.nvcc_stages import stages_folder
from harness.build.toolchain import Toolchain, launcher_free_variables
from harness.emulator.protocol import DeviceCode
from harness.process import sandbox
from harness.process.channel import Channel
from harness.spec.build_flags import DRIVER_IF_CALLED, NATIVE_OR_100A
from harness.spec.cutlass import MISSING_CUTLASS, lacks_cutlass

_LOG_CHARS = 6000
_EMULATED_ARCH = 90


def main(judge: Channel, requests: Channel, folder: Path) -> None:
    request, toolchain, kit, variables, view = judge.receive_pickled()
    os.environ.update(variables)
    sandbox.contain(folder, view=view)
    judge.send_json(*build(request, toolchain, kit, lambda reason: judge.send_json(StockFallback(reason))))


def build(
    request: BuildRequest, toolchain: Toolchain, kit: Kit | str, on_stock: Callable[[str], None]
) -> tuple[BuildOutcome, bytes]:
    """Build in the working folder. `kit` is a string, which gives the reason, if there is no kit."""
    _set_environment(request, toolchain)
    request = dataclasses.replace(request, cuda_cflags=_without_native(request.cuda_cflags, toolchain))
    if request.keeps_ptx:
        request = dataclasses.replace(request, cuda_cflags=[*request.cuda_cflags, "-lineinfo"])
    try:
        recipe = write_recipe(request, Path.cwd())
    except OSError as error:
        return BuildOutcome("stock", environment_failure=str(error)), b""
    except Exception as error:
        refusal = CompilerError(None, None, str(error))
        return (
            BuildOutcome(
                "stock", "torch refused the flags", [refusal], exception=(type(error).__name__, str(error))
            ),
            b"",
        )
    run = _Build(request, toolchain, recipe)
    outcome = kit if isinstance(kit, str) else run.slim(SlimAttempt(request, toolchain, kit, recipe.compiles))
    if isinstance(outcome, str):
        on_stock(outcome)
        outcome = run.stock(outcome)
    if outcome.exception:
        return outcome, b""
    library = Path(recipe.link.output).read_bytes()
    return outcome, run.device_code().appended_to(library) if request.keeps_ptx else library


def _without_native(flags: list[str], toolchain: Toolchain) -> list[str]:
    """Spell out `-arch=native`. A builder may see no GPU, and nvcc then falls back to its oldest target."""

    def spelled(found: re.Match[str]) -> str:
        numbers = [arch.replace(".", "") for arch in toolchain.native_archs]
        names = ["100a" if each == "100" and found[0] == NATIVE_OR_100A else each for each in numbers]
        return " ".join(f"-gencode=arch=compute_{each},code=sm_{each}" for each in names)

    joined, count = re.subn(
        r"(?<![^\s\0])--?(arch|gpu-architecture)[=\s\0]+native(\+100a)?\b", spelled, "\0".join(flags)
    )
    return joined.split("\0") if count else flags


def _set_environment(request: BuildRequest, toolchain: Toolchain) -> None:
    os.environ["TORCH_CUDA_ARCH_LIST"] = toolchain.archs
    for name, value in request.environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    os.environ.update(launcher_free_variables(os.environ))
    # Diagnostics are parsed, so they must be in English and in ASCII.
    os.environ.update(toolchain.search_paths(request.with_cuda), LC_ALL="C")
    if os.environ.get("TORCH_CUDA_ARCH_LIST", "") in ("", "native"):
        os.environ["TORCH_CUDA_ARCH_LIST"] = toolchain.archs
    os.environ["PATH"] = os.pathsep.join(
        (os.environ.get("PATH", os.defpath), os.path.dirname(toolchain.ninja or ""))
    )


@dataclasses.dataclass
class _Build:
    request: BuildRequest
    toolchain: Toolchain
    recipe: Recipe
    registers: dict[str, int] = dataclasses.field(default_factory=dict)

    def device_code(self) -> DeviceCode:
        """Return each source's PTX for the architecture that is nearest to the emulator's."""

        def preference(text: str) -> int:
            number = int(re.findall(r"\.target sm_(\d+)", text)[0])
            return number if number <= _EMULATED_ARCH else -number

        texts = (
            [each.read_text(errors="replace") for each in stages_folder(step.output).glob("*.ptx")]
            for step in self.recipe.compiles
        )
        modules = [max(each, key=preference) for each in texts if each]
        files = {name: f"{self.request.name}/{name}" for name in self.request.files}
        return DeviceCode(modules, self.registers, str(Path.cwd()), files)

    def _command(self, step: Step) -> str:
        if not (step.is_cuda and self.request.keeps_ptx):
            return _with_reports(step)
        stages_folder(step.output).mkdir(exist_ok=True)
        return f"{_with_reports(step)} --keep --keep-dir {shlex.quote(str(stages_folder(step.output)))}"

    def slim(self, attempt: SlimAttempt) -> BuildOutcome | str:
        """Return the outcome of a slim build, or the reason why a stock build is needed."""
        if reason := attempt.stock_reason():
            return self._refusal_of_standard(attempt) or reason
        for lean in attempt.tiers():
            tasks = [attempt.task(step, self._command(step), lean) for step in self.recipe.compiles]
            failed, log = self._compile(tasks, attempt.link_command(self.recipe.link.command))
            if failed is None:
                missing = attempt.missing_symbol(Path(self.recipe.link.output))
                return f"the slim headers don't cover {missing}" if missing else self._success("slim", log)
            outcome = self._failure("slim", log)
            certain = [error for error in outcome.errors if attempt.is_certain(failed, error, lean)]
            # A later error may only follow from the first.
            is_machines = outcome.environment_failure or outcome.missing_tool
            if is_machines or (certain and certain[0] is outcome.errors[0]):
                return dataclasses.replace(outcome, errors=certain[: diagnostics.MAX_ERRORS])
        first = outcome.errors[0].message[:200]
        return f"the slim headers may have caused an error: {first}"

    def _refusal_of_standard(self, attempt: SlimAttempt) -> BuildOutcome | None:
        """The slim headers refuse an old standard as the real ones do, whether or not they cover the rest."""
        for step in attempt.steps_with_old_standard()[:1]:
            (finished,) = run_together([attempt.task(step, self._command(step), lean=False)])
            if finished and (found := re.search(rf"{re.escape(OLD_STANDARD)}.*", finished.log)):
                outcome = self._failure("slim", finished.log)
                return dataclasses.replace(outcome, errors=[CompilerError(None, None, found[0])])
        return None

    def stock(self, reason: str) -> BuildOutcome:
        commands = [self._command(step).replace(f"-I{SLIM_FOLDER} ", "") for step in self.recipe.compiles]
        failed, log = self._compile(
            [functools.partial(_run, command) for command in commands], self.recipe.link.command
        )
        outcome = self._failure("stock", log) if failed else self._success("stock", log)
        return dataclasses.replace(outcome, reason=reason, errors=outcome.errors[: diagnostics.MAX_ERRORS])

    def _compile(self, tasks: list[Task], link: str) -> tuple[Step | None, str]:
        """Compile and link. Return the step that failed and its log, or None and all the logs."""
        results = run_together(tasks)
        for step, finished in zip(self.recipe.compiles, results, strict=True):
            if finished and not finished.ok:
                return step, finished.log
        if DRIVER_IF_CALLED in link and not self._calls_driver():
            link = link.replace(DRIVER_IF_CALLED, "")
        (linked,) = run_together([functools.partial(_run, link)])
        if linked and not linked.ok:
            return self.recipe.link, linked.log
        return None, "\n".join(finished.log for finished in results if finished)

    def _calls_driver(self) -> bool:
        command = ["nm", "--undefined-only", *(step.output for step in self.recipe.compiles)]
        return bool(re.search(r" U cu[A-Z]", subprocess.run(command, capture_output=True, text=True).stdout))

    def _success(self, path: BuildPath, log: str) -> BuildOutcome:
        self.registers = diagnostics.registers_by_symbol(log)
        return BuildOutcome(
            path, kernels=diagnostics.kernel_resources(log), dependencies=self._dependencies()
        )

    def _failure(self, path: BuildPath, log: str) -> BuildOutcome:
        log = log.replace(f"{Path.cwd()}/", "")
        errors = diagnostics.parse_errors(log)[:50] or [
            CompilerError(None, None, log.strip()[-diagnostics.MAX_MESSAGE_CHARS :])
        ]
        return BuildOutcome(
            path,
            errors=[self._with_source(error) for error in errors],
            exception=("RuntimeError", f"Error building extension '{self.request.name}': {log[:_LOG_CHARS]}"),
            environment_failure=diagnostics.environment_failure(log),
            missing_tool=MISSING_CUTLASS if lacks_cutlass(log) else None,
        )

    def _with_source(self, error: CompilerError) -> CompilerError:
        file = error.file and os.path.normpath(error.file)
        lines = self.request.files.get(file or "", "").split("\n")
        source = lines[error.line - 1] if error.line and error.line <= len(lines) else None
        return dataclasses.replace(error, file=file, source=source or None)

    def _dependencies(self) -> list[str]:
        found = set()
        for listing in Path.cwd().glob("*.d"):
            text = listing.read_text(errors="replace").partition(": ")[2]
            found |= {
                os.path.abspath(word.replace("\\ ", " ")) for word in re.findall(r"(?:\\ |[^\s\\])+", text)
            }
        flags = " ".join(self.request.ldflags)
        folders = [
            *re.findall(r"-L\s*(\S+)", flags),
            *(self.request.environment.get("LIBRARY_PATH") or "").split(":"),
        ]
        libraries = [
            f"lib{name}.{kind}" for name in re.findall(r"(?<!\S)-l(\S+)", flags) for kind in ("so", "a")
        ]
        found |= {os.path.join(folder, name) for folder in folders if folder for name in libraries}
        found |= {word for word in flags.split() if os.path.isfile(word)}
        # The cache's key covers these. Another installation of the harness may share that cache.
        covered = (Path.cwd(), Path(__file__).parent, *self.toolchain.own_folders)
        return sorted(
            path for path in found if not path.startswith(tuple(f"{folder}/" for folder in covered))
        )


def _with_reports(step: Step) -> str:
    """Return the step's command, with flags that report its dependencies and its kernels' resources."""
    if step.is_cuda:
        return f"{step.command} --resource-usage"
    return step.command.replace(" -MMD ", " -MD ", 1) + " -fdiagnostics-color=never -ftrack-macro-expansion=0"


def _run(command: str, shell: Shell) -> CommandResult:
    return shell(command)
