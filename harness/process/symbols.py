"""Lists the functions that a shared library exports, or the symbols that it imports."""

import subprocess


def symbols(path: str, defined: bool) -> list[str]:
    command = ["nm", "-D", "--format=posix", "--defined-only" if defined else "--undefined-only", path]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return [name.partition("@")[0] for name, kind, *_ in map(str.split, lines) if kind in "TU"]
