"""Finds the headers of NVIDIA's CUTLASS."""

import importlib.util
import os
from pathlib import Path

MISSING_CUTLASS = (
    "The solution includes CUTLASS, which isn't installed. Install this project's [cutlass] extra, or set"
    " CUTLASS_DIR to a checkout of it."
)


def cutlass_folders() -> list[str]:
    """Return the include folders of the user's own checkout, or else of NVIDIA's package."""
    roots = [os.environ.get(name) for name in ("CUTLASS_DIR", "CUTLASS_PATH")] + ["/usr/local/cutlass"]
    if (package := importlib.util.find_spec("cutlass_library")) and package.origin:
        roots.append(str(Path(package.origin).with_name("source")))
    root = next((each for each in roots if each and os.path.isdir(f"{each}/include/cutlass")), None)
    return [f"{root}/include", f"{root}/tools/util/include"] if root else []


def lacks_cutlass(log: str) -> bool:
    """Return whether a compiler's output shows that it needed these headers, and there are none."""
    wanted = (line.partition("fatal error: ")[2] for line in log.splitlines() if "No such file" in line)
    return any(each.startswith(("cutlass/", "cute/")) for each in wanted) and not cutlass_folders()
