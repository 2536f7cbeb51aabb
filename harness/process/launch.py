"""The script that starts every new interpreter of the harness, from the same copy as its parent's.

Usage: launch.py MODULE:FUNCTION DESCRIPTOR [ARGUMENT ...]. The function gets a channel and the arguments.
"""

import importlib.util
import pkgutil
import sys
from pathlib import Path


def main(entry_point: str, descriptor: str, *arguments: str) -> None:
    # Imported by location, because the folder above the package may hold modules that shadow others.
    spec = importlib.util.spec_from_file_location("harness", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules["harness"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["harness"])
    from harness.process.channel import Channel

    pkgutil.resolve_name(entry_point)(Channel(int(descriptor)), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
