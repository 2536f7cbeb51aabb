"""Files that are whole or absent, and locks that die with their holder."""

import contextlib
import fcntl
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness.result import Result
from harness.userfile import digest


def cache_root() -> Path:
    if chosen := os.environ.get("KERNEL_HARNESS_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-harness"


def write_atomically(path: Path, data: bytes) -> None:
    """Writes to a file without a name, so that not even SIGKILL leaves part of one behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        try:
            _write_unnamed(temporary if path.exists() else path, data)
        except OSError:
            # NFS and some others have no O_TMPFILE.
            temporary.write_bytes(data)
        if temporary.exists():
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _write_unnamed(path: Path, data: bytes) -> None:
    with open(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
        # Only with a directory descriptor does os.link follow the link in /proc.
        os.link(f"/proc/self/fd/{stream.fileno()}", path, src_dir_fd=stream.fileno())


@contextlib.contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds an exclusive lock on a file or folder that exists. Opened to read, so any user can take it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def save_result(result: Result, folder: Path) -> Path:
    """Writes the result under a new name, so that no earlier one is lost."""
    stamp = re.sub(r"\D", "", result.time or "")[:14]
    parts = (result.problem.name if result.problem else "", result.author or "", stamp, secrets.token_hex(3))
    path = folder / ("-".join(re.sub(r"[^\w]+", "_", part)[:40] for part in parts) + ".json")
    write_atomically(path, (result.to_json() + "\n").encode())
    return path


def remembered(key: tuple[object, ...], compute: Callable[[], Any]) -> Any:
    """A JSON value that is worked out once and kept in the cache, where the cache can be written."""
    path = cache_root() / "facts" / f"{digest(repr(key))[:32]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_text())
    value = compute()
    with contextlib.suppress(OSError):
        write_atomically(path, json.dumps(value).encode())
    return value
