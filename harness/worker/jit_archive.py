"""Packs what compilers such as Triton have cached in a worker's folder, and unpacks it in another's."""

import base64
import io
import tarfile
from pathlib import Path

# Where they write, given the variables that the sandbox sets.
_FOLDERS = (".triton", ".cupy", ".tilelang", ".cache", "inductor")
# The archive must fit in one reply.
_MAX_UNPACKED_BYTES, _MAX_PACKED_BYTES = 256 << 20, 20 << 20
# Triton's indexes name their files by absolute paths, and each worker has another folder.
_PLACEHOLDER = b"<the worker's folder>"


class JitArchive:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unpacked: set[Path] = set()

    def unpack(self, archive: str) -> None:
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(archive))) as files:
            files.extractall(self._folder, filter="data")
        self._unpacked = self._files()
        for path in (each for each in self._unpacked if each.suffix == ".json"):
            path.write_bytes(path.read_bytes().replace(_PLACEHOLDER, bytes(self._folder)))

    def pack(self) -> str | None:
        """Return None if there is nothing new, or too much."""
        paths = self._files()
        if paths <= self._unpacked or sum(path.stat().st_size for path in paths) > _MAX_UNPACKED_BYTES:
            return None
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as files:
            for path in sorted(paths):
                content = path.read_bytes()
                if path.suffix == ".json":
                    content = content.replace(bytes(self._folder), _PLACEHOLDER)
                entry = files.gettarinfo(path, str(path.relative_to(self._folder)))
                entry.size = len(content)
                files.addfile(entry, io.BytesIO(content))
        return base64.b64encode(packed.getvalue()).decode() if packed.tell() <= _MAX_PACKED_BYTES else None

    def clear(self) -> None:
        """Unpacking over a library that is loaded, such as Triton's launcher, would crash the process."""
        for path in self._files():
            path.unlink()

    def _files(self) -> set[Path]:
        found = (path for name in _FOLDERS for path in (self._folder / name).rglob("*"))
        return {path for path in found if path.is_file() and not path.is_symlink()}
