"""Run as a script, this becomes a process of the harness's own, from the same copy as its caller's.

Usage: launch.py MODULE DESCRIPTOR [ARGUMENT ...]. It calls the module's `main` with the rest.
"""

import importlib
import importlib.util
import os
import select
import sys
import threading
from pathlib import Path


def command(module: str, descriptor: int, *arguments: object) -> list[str]:
    return [sys.executable, "-P", __file__, module, str(descriptor), *map(str, arguments)]


def _exit_with_caller(descriptor: int, done: int) -> None:
    """Importing torch takes seconds, which a process must not outlive its killed caller by."""
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    poller.register(done, select.POLLIN)
    if descriptor in dict(poller.poll()):
        os._exit(0)


def main(module: str, descriptor: int, arguments: list[str]) -> None:
    done, announce = os.pipe()
    watcher = threading.Thread(target=_exit_with_caller, args=(descriptor, done), daemon=True)
    watcher.start()
    # By location, since the folder above the package may hold modules that shadow others.
    spec = importlib.util.spec_from_file_location("harness", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules["harness"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["harness"])
    loaded = importlib.import_module(module)
    os.close(announce)
    watcher.join()
    os.close(done)
    loaded.main(descriptor, *arguments)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
