"""Finds, by reading a problem or solution, where it imports from and which of the user's files it uses."""

import ast
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from harness.errors import UsageError
from harness.spec.sources import parse_python, read_text

SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".py")
_HARNESS = Path(__file__).parents[1]
_ROOT_MARKERS = (".git", "pyproject.toml", "setup.py")
# The closing quote may open the next match, so that an apostrophe or an empty string hides no name.
_QUOTED = re.compile(r"""["']([^"'\n\0]{1,200})(?=["'])""")
_IMPORTED = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_LISTS_FILES = re.compile(r"\b(?:r?glob|iglob|iterdir|listdir|scandir|walk)\(")
_READS_FILES = re.compile(
    r"""__file__|__import__|import_?(lib|_module)|sys\.path|include_paths|CPATH|INCLUDE_PATH|["']-(I|L|i)"""
    r"""|\b(open|load|load_library|loadtxt|CDLL|read_text|read_bytes)\(|#\s*include\s*["<]/"""
)
_NOT_OWN_SOURCES = ("build", "dist", "site-packages", "third_party", "problems", "solutions")
# A run records what it really reads, so a large package needn't be followed to its end.
_MAX_FILES = 500


def is_shared_folder(folder: Path) -> bool:
    """Return whether a folder holds far more than one project, as the home folder and /tmp do."""
    shared = (os.path.expanduser("~"), "/tmp", tempfile.gettempdir())
    return any(Path(each).resolve().is_relative_to(folder.resolve()) for each in shared)


def import_paths(file: Path) -> tuple[Path, ...]:
    """Return the file's own folder, and then the roots of the project that it lies in."""
    roots = []
    for depth, folder in enumerate(file.parents):
        if is_shared_folder(folder):
            break
        if depth < 4 and folder.name in ("problems", "solutions"):
            roots.append(folder.parent)
        if folder == Path.cwd() or any(os.path.exists(folder / name) for name in _ROOT_MARKERS):
            roots.append(folder)
        if os.path.exists(folder / ".git"):
            break
    sources = [root / "src" for root in roots if os.path.isdir(root / "src")]
    return tuple(dict.fromkeys([file.parent, *roots, *sources]))


def find_companions(path: Path, source: str, roots: Sequence[Path]) -> dict[Path, str]:
    """Read the source files that a file imports, names or lists, and those that they use in turn."""
    folders = _named_folders(source, [path.parent])
    found: dict[Path, str] = {}
    pending = [(path, source)]
    while pending and len(found) < _MAX_FILES:
        owner, text = pending.pop()
        named = list(_named_files(owner, text, folders))
        for file in (*named, *(_project_files(owner, text, roots) if owner.suffix == ".py" else ())):
            if file == path or file in found or len(found) >= _MAX_FILES or _is_harness_code(file):
                continue
            # A file that is only guessed at, and is too large to be a source, is left to the run's record.
            with contextlib.suppress(*() if owner == path and file in named else (UsageError,)):
                found[file] = read_text(file)
                pending.append((file, found[file]))
    return found


def _is_harness_code(file: Path) -> bool:
    return file.is_relative_to(_HARNESS) and not file.is_relative_to(_HARNESS / "shipped")


def named_paths(files: Mapping[Path, str], roots: Sequence[Path]) -> list[Path]:
    """Return the files and folders that sources name in quotes, but for the folders that they lie in."""
    if not roots:
        return []
    candidates = dict.fromkeys(
        os.path.normpath(os.path.join(folder, name))
        for path, text in files.items()
        for quoted in set(_QUOTED.findall(text))
        for name in _readings(quoted, path)
        for folder in (path.parent, *roots)
    )
    around = {folder for path in files for folder in path.parents}
    found = (Path(each) for each in sorted(candidates) if os.path.isfile(each) or os.path.isdir(each))
    return [each for each in found if each not in around and not is_shared_folder(each)]


def _readings(quoted: str, owner: Path) -> set[str]:
    """A path may be put together from a root, a fixed part, and a part that varies."""
    fixed = re.sub(r"^(\{[^}]*\})?/", "", quoted)
    return {quoted, re.sub(r"[^/]*[{*%].*", "", fixed), *[owner.stem + quoted] * quoted.startswith(".")}


def _existing(candidates: Iterable[str | Path]) -> Iterator[Path]:
    return (Path(os.path.abspath(each)) for each in candidates if os.path.isfile(each))


def _named_folders(text: str, bases: Sequence[Path]) -> list[Path]:
    names = dict.fromkeys(name for name in _QUOTED.findall(text) if name.strip("/"))
    return [base / name for base in bases for name in names if os.path.isdir(os.path.join(base, name))]


def _named_files(owner: Path, text: str, folders: Sequence[Path]) -> Iterator[Path]:
    names = {owner.stem + name if name in SOURCE_SUFFIXES else name for name in _QUOTED.findall(text)}
    names.update(f"{module}.py" for module in _IMPORTED.findall(text))
    sources = sorted(name for name in names if name.endswith(SOURCE_SUFFIXES))
    return _existing(os.path.join(folder, name) for name in sources for folder in (owner.parent, *folders))


def _project_files(owner: Path, text: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the modules that a Python file imports, and the sources that it reaches from a root."""
    yield from _imported_files(owner, text, roots)
    if owner.name == "setup.py":
        yield from _native_sources(owner.parent)
    if not _READS_FILES.search(text):
        return
    folders = [
        folder
        for folder in _named_folders(text, [owner.parent, *roots[1:]])
        if not is_shared_folder(folder)
        and any(folder.resolve().is_relative_to(root.resolve()) for root in roots)
    ]
    yield from (file for file in _named_files(owner, text, [*roots[1:], *folders]) if file.suffix != ".py")
    for folder in folders if _LISTS_FILES.search(text) else ():
        yield from _existing(each for each in sorted(folder.glob("*")) if each.suffix in SOURCE_SUFFIXES[:-1])


def _imported_files(owner: Path, text: str, roots: Sequence[Path]) -> Iterator[Path]:
    tree, scripts = parse_python(text), dict(_setup_scripts(roots))
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import):
            bases, modules = roots, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            bases = owner.parents[node.level - 1 : node.level] if node.level else roots
            modules = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        parts = [module.split(".") for module in modules]
        stems = dict.fromkeys("/".join(each[:end]) for each in parts for end in range(1, len(each) + 1))
        yield from _existing(
            f"{base}/{stem}{ending}" for stem in stems for base in bases for ending in (".py", "/__init__.py")
        )
        yield from (each for each in scripts if any(_may_build(scripts[each], stem, bases) for stem in stems))


def _setup_scripts(roots: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    for script in _existing(root / "setup.py" for root in roots):
        with contextlib.suppress(UsageError):
            if "Extension" in (text := read_text(script)):
                yield script, text


def _may_build(script: str, stem: str, bases: Sequence[Path]) -> bool:
    """Return whether a module may be one of a setup script's extensions."""
    if not re.search(rf"""["'.]{os.path.basename(stem)}["']""", script):
        return False
    found = "/" not in stem and PathFinder.find_spec(stem, [*map(str, bases), *sys.path])
    return not (found and str(found.origin).endswith(".py"))


def _native_sources(root: Path) -> Iterator[Path]:
    """A setup script may find its sources in any way."""
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(each for each in inner if each[0] != "." and each not in _NOT_OWN_SOURCES)
        yield from (Path(folder, each) for each in sorted(names) if each.endswith(SOURCE_SUFFIXES[:-1]))
