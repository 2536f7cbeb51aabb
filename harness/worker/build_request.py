"""Turns the arguments of a `load` call into a request that holds the user's sources and headers.

The builder can't see the worker's private files, so each folder is mirrored under a number. That also keeps
temporary names out of the cache's key.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from harness.build.protocol import INCLUDE_FLAG, INCLUDE_VARIABLES, BuildRequest, flag_folders
from harness.build.slim.unit import INCLUDE
from harness.process.paths import is_packaged, is_users_path
from harness.spec.sources import MAX_SOURCE_BYTES

# Past this the headers are a library such as CUTLASS, which the builder reads where it lies.
_MAX_HEADER_BYTES = 2 << 20


def make_request(
    arguments: Mapping[str, Any], written: dict[str, str], changed: Mapping[str, str | None], private: Path
) -> tuple[BuildRequest, dict[str, str]]:
    """Return the request, and the real path of each of its files.

    `written` holds the sources that `load_inline` made, and `changed` the solution's variables.
    """
    paths = [os.path.abspath(path) for path in arguments["sources"]]
    includes = [os.path.abspath(str(path).strip()) for path in arguments["extra_include_paths"] or []]
    cflags, cuda_cflags = (list(arguments[name] or []) for name in ("extra_cflags", "extra_cuda_cflags"))
    lists = {name: os.environ[name].split(os.pathsep) for name in INCLUDE_VARIABLES if name in os.environ}
    further = [*flag_folders([*cflags, *cuda_cflags]), *(each for parts in lists.values() for each in parts)]
    searched = [each for each in (*includes, *further) if os.path.isabs(each) and _is_mirrored(each)]
    # The depth leaves room for "../".
    folders = list(dict.fromkeys([*map(os.path.dirname, paths), *searched]))
    mirrors = {folder: f"{number}/_/_/_" for number, folder in enumerate(folders)}
    sources = {f"{mirrors[os.path.dirname(path)]}/{os.path.basename(path)}": path for path in paths}
    files = {name: written.pop(path) if path in written else _read(path) for name, path in sources.items()}
    if any(len(text) > 4 * MAX_SOURCE_BYTES for text in files.values()):
        raise ValueError("a generated source is over the limit of 4 MiB; generate less of it")
    real_paths = dict(sources)
    headers = _headers(files, real_paths, [(mirrors[folder], folder) for folder in searched])

    def places(folder: str) -> list[str]:
        if headers is None or folder not in searched:
            return [folder]
        # The real folder stays, for a header whose name comes from a macro.
        return [mirrors[folder], *[folder] * (not Path(folder).is_relative_to(private))]

    include_paths = [place for folder in includes for place in places(folder)]
    mirrored = {
        name: os.pathsep.join(place for folder in parts for place in places(folder))
        for name, parts in lists.items()
        if set(parts) & set(searched)
    }
    with_cuda = arguments["with_cuda"]
    request = BuildRequest(
        name=arguments["name"],
        files={**(headers or {}), **files},
        sources=list(sources),
        include_paths=[*map(os.path.dirname, paths), *includes] if headers is None else include_paths,
        cflags=_with_places(cflags, places),
        cuda_cflags=_with_places(cuda_cflags, places),
        ldflags=list(arguments["extra_ldflags"] or []),
        with_cuda=any(map(cpp_extension._is_cuda_file, paths)) if with_cuda is None else bool(with_cuda),
        environment={**changed, **mirrored},
    )
    return request, real_paths


def _is_mirrored(folder: str) -> bool:
    """An installed package's headers are mirrored too, unless they are the toolchain's own."""
    return is_users_path(folder) or (is_packaged(folder) and not re.search(r"/(torch|nvidia)/", f"{folder}/"))


def _with_places(flags: list[Any], places: Callable[[str], list[str]]) -> list[Any]:
    """Point each include flag at its folder's places. A flag and its folder may be two items."""
    if not flag_folders(flags):
        return flags

    def pointed(found: re.Match[str]) -> str:
        flag, quote = found["flag"], found["quote"]
        return "\0".join(f"{flag}{quote}{place}{quote}" for place in places(found["folder"]))

    return INCLUDE_FLAG.sub(pointed, "\0".join(flags)).split("\0")


def _read(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")


def _headers(
    files: dict[str, str], real_paths: dict[str, str], includes: list[tuple[str, str]]
) -> dict[str, str] | None:
    """Read the user's headers that the sources include, and add them to `real_paths`. None if too large."""
    found: dict[str, str] = {}
    pending = [(name, real_paths[name], text) for name, text in files.items()]
    while pending:
        name, path, text = pending.pop()
        for spelling in INCLUDE.findall(text):
            for mirror, folder in ((os.path.dirname(name), os.path.dirname(path)), *includes):
                mirrored, real = (
                    os.path.normpath(os.path.join(mirror, spelling)),
                    os.path.join(folder, spelling),
                )
                if mirrored not in found and not mirrored.startswith(("/", "..")) and os.path.isfile(real):
                    found[mirrored], real_paths[mirrored] = _read(real), os.path.normpath(real)
                    pending.append((mirrored, real, found[mirrored]))
        if sum(map(len, found.values())) > _MAX_HEADER_BYTES:
            return None
    return found
