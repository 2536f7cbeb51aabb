"""Files that are whole or absent, and locks that die with their holder."""

import contextlib
import fcntl
import functools
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from harness.result import Result
from harness.userfile import digest


def cache_root() -> Path:
    if chosen := os.environ.get("KERNEL_HARNESS_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-harness"


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Writes to a file without a name, so that not even SIGKILL leaves part of one behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with _open_draft(temporary) as stream:
            stream.writelines([data] if isinstance(data, bytes) else data)
            stream.flush()
            os.fsync(stream.fileno())
            if not temporary.exists():
                _link(stream, path, temporary)
        if temporary.exists():
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _open_draft(temporary: Path) -> BinaryIO:
    try:
        return open(os.open(temporary.parent, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    except OSError:
        # NFS and some others have no O_TMPFILE.
        return temporary.open("wb")


def _link(stream: BinaryIO, path: Path, temporary: Path) -> None:
    """Under its own name where that is free, else under the temporary one."""
    # Only with a directory descriptor does os.link follow the link in /proc.
    link = functools.partial(os.link, f"/proc/self/fd/{stream.fileno()}", src_dir_fd=stream.fileno())
    try:
        link(path)
    except FileExistsError:
        link(temporary)
    except OSError:
        # Some sandboxes make such files and can't link them.
        stream.seek(0)
        with temporary.open("wb") as copy:
            shutil.copyfileobj(stream, copy)


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def could_lock(descriptor: int, mode: int) -> bool:
    """Finds out by holding the lock for a moment."""
    if is_free := try_lock(descriptor, mode):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    return is_free


@contextlib.contextmanager
def locked(
    path: Path, on_wait: Callable[[], None] = lambda: None, mode: int = fcntl.LOCK_EX
) -> Iterator[None]:
    """Holds a lock on a file or folder that exists. Opened to read, so any user can take it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if not try_lock(descriptor, mode):
            on_wait()
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def machine_lock(name: str) -> Path:
    """A folder for all users to lock. It stays, and holds nothing."""
    # TMPDIR differs from user to user, so it serves only where /tmp can't.
    folder = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir(), f"kernel-harness-{name}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        os.chmod(folder, 0o755)
    return folder


def save_result(result: Result, folder: Path) -> Path:
    """Writes the result under a new name, so that no earlier one is lost."""
    stamp = re.sub(r"\D", "", result.time or "")[:14]
    parts = (result.problem.name if result.problem else "", result.author or "", stamp, secrets.token_hex(3))
    path = folder / ("-".join(re.sub(r"[^\w]+", "_", part)[:40] for part in parts) + ".json")
    write_atomically(path, (result.to_json() + "\n").encode())
    return path


def remembered(
    key: tuple[object, ...], compute: Callable[[], Any], is_final: Callable[[], bool] = lambda: True
) -> Any:
    """A JSON value that is worked out once and kept in the cache, where the cache can be written."""
    path = cache_root() / "facts" / f"{digest(repr(key))[:32]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_text())
    value = compute()
    if is_final():
        with contextlib.suppress(OSError):
            write_atomically(path, json.dumps(value).encode())
    return value
