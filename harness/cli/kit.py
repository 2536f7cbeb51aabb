"""The `kit` command, which does the first build's slow part ahead of time, or saves or restores it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness.build import kit_archive
from harness.build.cache import kit_for
from harness.build.toolchain import find_toolchain
from harness.cli import common
from harness.clients.runtime import Runtime
from harness.report import terminal
from harness.results.codes import Code
from harness.results.schema import EvaluationError


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--restore", type=Path, metavar="FILE", help="take the kit from this file, if it suits"
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the kit to this file")


def _kit(arguments: Namespace) -> int:
    toolchain, out = find_toolchain(), terminal.console()
    kit = kit_for(toolchain)
    if missing := toolchain.missing_tool(with_cuda=False):
        raise EvaluationError("not_run", Code.MISSING_TOOL, missing)
    if (file := arguments.restore) and not file.exists():
        out.print(terminal.plain(f"{file} does not exist, so nothing was restored."))
    elif file and not kit_archive.restore(kit, file):
        out.print(terminal.plain(f"{file} is for another toolchain or version, so nothing was restored."))
    if not kit.is_whole():
        with Runtime() as runtime, terminal.progress("kit") as progress:
            if isinstance(failure := runtime.builds.kit(progress), str):
                raise EvaluationError(
                    "harness_error", Code.BUILD_ENVIRONMENT, f"There is no kit, since {failure}"
                )
    out.print(terminal.plain(f"The kit is ready in {kit.folder}."))
    if arguments.save:
        common.write_output(arguments.save, kit_archive.pack(kit), "--save")
    return common.OK


KIT = common.Command(_add_flags, _kit)
