"""The cache of finished builds and of kits. Each build is one file, named by a hash of its inputs."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from harness.build.protocol import BuildOutcome
from harness.build.toolchain import Toolchain
from harness.errors import UsageError
from harness.results.storage import cache_root, write_atomically
from harness.spec.sources import digest, type_adapter

DEFAULT_MEGABYTES = 2048


def size_cap() -> int:
    text = os.environ.get("KERNEL_HARNESS_CACHE_MB") or str(DEFAULT_MEGABYTES)
    try:
        return int(float(text) * 2**20)
    except (ValueError, OverflowError):
        raise UsageError(f"KERNEL_HARNESS_CACHE_MB is {text!r}. Set it to a number of megabytes.") from None


class BuildCache:
    """Holds up to `cap_bytes` of builds, and evicts the least recently used first."""

    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self.folder, self.cap_bytes = folder, cap_bytes

    def read(self, key: str) -> bytes | None:
        """Return an entry, unless it is damaged."""
        try:
            checksum, _, content = (self.folder / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self.folder / key)
        return content if checksum == _checksum(key, content) else None

    def write(self, key: str, content: bytes) -> None:
        """Store an entry, unless the disk is full."""
        with contextlib.suppress(OSError):
            trim(self.folder, self.cap_bytes - len(content))
            write_atomically(self.folder / key, _checksum(key, content) + b"\n" + content)

    def load(self, key: str) -> tuple[BuildOutcome, bytes] | None:
        """Return an outcome and its library. An entry whose headers have changed is a miss."""
        if (content := self.read(key)) is None:
            return None
        header, _, library = content.partition(b"\n")
        record = json.loads(header)
        if any(_file_hash(path) != known for path, known in record["hashes"].items()):
            return None
        return type_adapter(BuildOutcome).validate_python(record["outcome"]), library

    def store(self, key: str, outcome: BuildOutcome, library: bytes, started: float) -> None:
        """Store a build, unless a dependency has changed since the build `started`."""
        with contextlib.suppress(OSError):
            hashes = {path: _file_hash(path) for path in outcome.dependencies}
            if any(os.stat(path).st_ctime >= started for path, known in hashes.items() if known):
                return
            self.write(
                key, json.dumps({"outcome": asdict(outcome), "hashes": hashes}).encode() + b"\n" + library
            )

    def export_entries(self, keys: Iterable[str]) -> dict[str, bytes]:
        entries = {}
        for key in keys:
            with contextlib.suppress(OSError):
                entries[key] = (self.folder / key).read_bytes()
        return entries

    def import_entries(self, entries: Mapping[str, bytes]) -> None:
        """Store what another machine's cache exported."""
        for key, entry in entries.items():
            with contextlib.suppress(OSError):
                trim(self.folder, self.cap_bytes - len(entry))
                write_atomically(self.folder / key, entry)


def trim(folder: Path, cap_bytes: int) -> None:
    """Delete a folder's least recently used files, until the rest fit."""
    entries = []
    for path in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    excess = sum(stat.st_size for stat, _ in entries) - cap_bytes
    for stat, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= stat.st_size


@dataclass(frozen=True)
class Kit:
    """What slim builds need for one toolchain: a glue library, and indexes of torch's real headers."""

    folder: Path

    @property
    def glue(self) -> Path:
        return self.folder / "libkernel_harness_glue.so"

    def index_path(self, is_cuda: bool) -> Path:
        return self.folder / ("cuda.json" if is_cuda else "cpp.json")

    @contextlib.contextmanager
    def draft(self) -> Iterator["Kit"]:
        """Yield an empty kit beside this one. The caller holds the lock on the folder above."""
        draft = Kit(self.folder.with_name("draft"))
        shutil.rmtree(draft.folder, ignore_errors=True)
        draft.folder.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)

    def replace_with(self, draft: "Kit") -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        draft.folder.rename(self.folder)

    def seal(self) -> None:
        """Record a checksum of the finished kit."""
        (self.folder / "checksum").write_text(self._checksum())

    def is_whole(self) -> bool:
        """Return whether the kit exists and is undamaged."""
        try:
            return (self.folder / "checksum").read_bytes() == self._checksum().encode()
        except OSError:
            return False

    def _checksum(self) -> str:
        files = [each for each in (self.glue, self.index_path(False), self.index_path(True)) if each.exists()]
        stats = [each.stat() for each in files]
        return _checksum_of(tuple(files), tuple((stat.st_size, stat.st_ctime_ns) for stat in stats))


@functools.lru_cache(4)
def _checksum_of(files: tuple[Path, ...], versions: object) -> str:
    """`versions` only makes a changed file miss the memo."""
    return " ".join(f"{file.name} {zlib.crc32(file.read_bytes())}" for file in files)


def kit_for(toolchain: Toolchain) -> Kit:
    return Kit(cache_root() / "kits" / digest(toolchain.fingerprint, _kit_sources_digest())[:20])


@functools.cache
def _kit_sources_digest() -> str:
    slim = Path(__file__).with_name("slim")
    files = [*slim.glob("glue/*"), *slim.glob("include/kh/*")]
    files += [slim / f"{name}.py" for name in ("kit", "index", "declarations", "scan", "skeleton")]
    return digest(*(path.read_text("utf-8") for path in sorted(files)))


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
