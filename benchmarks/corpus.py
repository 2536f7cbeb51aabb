"""Draws solution files at random from folders."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

_NAMING = re.compile(r"level_([123])[_/]problem_(\d+)")


def problem_name(solution: Path) -> str | None:
    """Return a name such as level2/33, for a file of levels 1 to 3 that has a KernelBench file name."""
    found = _NAMING.search(str(solution))
    return f"level{found[1]}/{found[2]}" if found else None


def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def draw(folders: Sequence[Path], count: int, seed: int) -> list[Path]:
    """Return distinct files that use `cpp_extension`, taken from each folder in turn.

    The order depends on the seed and the contents alone, so a larger draw extends a smaller one.
    """
    orders = []
    for folder in folders:
        files = [path for path in sorted(folder.rglob("*.py")) if b"cpp_extension" in path.read_bytes()]
        ranked = {hashlib.sha256(f"{seed}{content_hash(path)}".encode()).digest(): path for path in files}
        orders.append([ranked[rank] for rank in sorted(ranked)])
    mixed = [path for row in zip_longest(*orders) for path in row if path]
    return list({content_hash(path): path for path in mixed}.values())[:count]


def never_built(source: str) -> str:
    """Return a solution that adds a comment to the sources of this one, so that no cache has them."""
    marker = f"// {secrets.token_hex(8)}"
    return (
        "from torch.utils import cpp_extension as _extension\n"
        "_load_inline = _extension.load_inline\n"
        "def _marked(name, cpp_sources, *args, **kwargs):\n"
        "    sources = [cpp_sources] if isinstance(cpp_sources, str) else cpp_sources\n"
        f"    return _load_inline(name, [*sources, {marker!r}], *args, **kwargs)\n"
        "_extension.load_inline = _marked\n"
        f"{source}"
    )
