"""Finished builds by content hash: one file each, whole or absent, the least recently used going first."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from harness.build.request import Outcome
from harness.storage import write_atomically
from harness.userfile import UsageError

DEFAULT_MEGABYTES = 2048


def size_cap() -> int:
    text = os.environ.get("KERNEL_HARNESS_CACHE_MB") or str(DEFAULT_MEGABYTES)
    try:
        return int(float(text) * 2**20)
    except (ValueError, OverflowError):
        raise UsageError(f"KERNEL_HARNESS_CACHE_MB is {text!r}. Set it to a number of megabytes.") from None


class Cache:
    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self.folder, self.cap_bytes = folder, cap_bytes

    def load(self, key: str) -> tuple[Outcome, bytes] | None:
        """A damaged entry, or one whose included files have changed, is a miss."""
        try:
            checksum, _, content = (self.folder / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        header, _, library = content.partition(b"\n")
        record = json.loads(header)
        if any(_file_hash(path) != known for path, known in record["hashes"].items()):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.folder / key)
        return Outcome.from_dict(record["outcome"]), library

    def store(self, key: str, outcome: Outcome, library: bytes, started: float) -> None:
        """Does nothing where the disk is full, or a dependency has changed since the build `started`."""
        with contextlib.suppress(OSError):
            hashes = {path: _file_hash(path) for path in outcome.dependencies}
            if any(os.stat(path).st_ctime >= started for path, known in hashes.items() if known):
                return
            content = json.dumps({"outcome": asdict(outcome), "hashes": hashes}).encode() + b"\n" + library
            self._make_room(len(content))
            write_atomically(self.folder / key, _checksum(key, content) + b"\n" + content)

    def export(self, keys: Iterable[str]) -> dict[str, bytes]:
        entries = {}
        for key in keys:
            with contextlib.suppress(OSError):
                entries[key] = (self.folder / key).read_bytes()
        return entries

    def adopt(self, entries: Mapping[str, bytes]) -> None:
        """Takes what another machine's cache exported."""
        for key, entry in entries.items():
            with contextlib.suppress(OSError):
                self._make_room(len(entry))
                write_atomically(self.folder / key, entry)

    def _make_room(self, needed: int) -> None:
        entries = []
        for path in self.folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        excess = sum(stat.st_size for stat, _ in entries) + needed - self.cap_bytes
        for stat, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= stat.st_size


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()


def _file_hash(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return None
