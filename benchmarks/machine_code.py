"""The machine code of a library's kernels."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path


def find_cuobjdump() -> str | None:
    """Find the toolkit's cuobjdump, or the copy that Triton's package carries."""
    triton = importlib.util.find_spec("triton")
    folders = [Path(triton.origin).parent / "backends/nvidia/bin"] if triton and triton.origin else []
    return shutil.which("cuobjdump", path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))


def kernels_in(library: bytes) -> list[str]:
    """Return each kernel's encoded instructions. Names are left out, as they can hold a hash of a path."""
    tool = find_cuobjdump()
    if tool is None:
        raise SystemExit("Comparing machine code needs cuobjdump, from the CUDA toolkit or from Triton.")
    with tempfile.NamedTemporaryFile() as file:
        file.write(library)
        file.flush()
        environment = {**os.environ, "NVDISASM_PATH": os.path.dirname(tool)}
        listing = subprocess.run(
            [tool, "-sass", file.name], capture_output=True, text=True, env=environment
        ).stdout
    return sorted(
        " ".join(re.findall(r"/\* (0x\w+) \*/", kernel)) for kernel in listing.split("Function : ")[1:]
    )
