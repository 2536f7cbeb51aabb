"""Run as a script, this becomes the workers' parent, from the same copy of the harness as the judge's."""

import importlib.util
import os
import select
import sys
import threading
from pathlib import Path


def _exit_with_judge(descriptor: int, done: int) -> None:
    """Importing torch takes seconds, which a process must not outlive its killed judge by."""
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    poller.register(done, select.POLLIN)
    if descriptor in dict(poller.poll()):
        os._exit(0)


def main(descriptor: int, scratch: Path) -> None:
    done, announce = os.pipe()
    watcher = threading.Thread(target=_exit_with_judge, args=(descriptor, done), daemon=True)
    watcher.start()
    # By location, since the folder above the package may hold modules that shadow others.
    spec = importlib.util.spec_from_file_location("harness", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules["harness"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["harness"])
    from harness.worker.parent import Parent

    os.close(announce)
    watcher.join()
    os.close(done)
    Parent(descriptor, scratch).serve()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
