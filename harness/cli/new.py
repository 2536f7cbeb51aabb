"""The `new` command, which starts a problem from a working template."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness.cli import common
from harness.errors import UsageError
from harness.report import terminal

_TEMPLATE = Path(__file__).parents[1] / "template"


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")


def _new(arguments: Namespace) -> int:
    name = arguments.name
    if not re.fullmatch(r"[^\W_][\w-]{0,99}", name):
        raise UsageError(
            f"{name!r} can't name a problem. Use letters, digits, _ and -, starting with a letter or digit."
        )
    copies = {Path("problems", name, file.name): file for file in sorted(_TEMPLATE.glob("problem/*.*"))}
    copies |= {Path("solutions/cpu", name + file.suffix): file for file in sorted(_TEMPLATE.glob("cpu/*.*"))}
    for taken in (
        path for path in (Path("problems", f"{name}.py"), *copies) if path.exists() or path.is_symlink()
    ):
        raise UsageError(f"{taken} exists already. Choose another name.")
    for target in copies:
        common.check_writable(target.parent, "`cd`")
    out = terminal.console()
    for target, file in copies.items():
        common.write_output(target, file.read_bytes(), "`cd`")
        out.print(terminal.plain(f"wrote {target}"))
    out.print(terminal.plain(f"Judge it with --problem {name}."))
    return common.OK


NEW = common.Command(_add_flags, _new)
