"""Messages and shared memory between two processes.

A process that runs a solution's code is not trusted. It is sent pickles, and may only answer in JSON, which
the receiver validates against a type.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import pickle
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness.spec.sources import type_adapter

_HEADER = struct.Struct("<QQ")
_MAX_MESSAGE_BYTES = 32 << 20
_MAX_ATTACHMENT_BYTES = 1 << 30
_MAX_DESCRIPTORS = 4
# Spelled out because conda's Python is built without these names, and without os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4


class Channel:
    """One end of a Unix socket. A message can carry raw bytes and file descriptors with it."""

    def __init__(self, connection: socket.socket | int) -> None:
        self.socket = socket.socket(fileno=connection) if isinstance(connection, int) else connection
        # The descriptors that came with the last pickled message.
        self.descriptors: list[int] = []
        self._attachment = b""

    @property
    def is_open(self) -> bool:
        return self.socket.fileno() >= 0

    def close(self) -> None:
        self.socket.close()

    def take_attachment(self) -> bytes:
        """Return the raw bytes that came with the last message."""
        attachment, self._attachment = self._attachment, b""
        return attachment

    def send_json(self, message: object, attachment: bytes = b"") -> None:
        """Send a dataclass, or any other value that JSON can hold."""
        self._send(json.dumps(message, default=vars).encode(), attachment, ())

    def send_pickled(self, message: object, attachment: bytes = b"", descriptors: Sequence[int] = ()) -> None:
        self._send(pickle.dumps(message), attachment, descriptors)

    def _send(self, body: bytes, attachment: bytes, descriptors: Sequence[int]) -> None:
        data = _HEADER.pack(len(body), len(attachment)) + body + attachment
        sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def receive_pickled(self) -> Any:
        start, self.descriptors, _, _ = socket.recv_fds(self.socket, _HEADER.size, _MAX_DESCRIPTORS)
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        return pickle.loads(self._receive(start, lambda: None))

    def receive_json(self, kind: Any, wait: Callable[[], None] = lambda: None) -> Any:
        """Receive a value of the type `kind`. `wait` runs before each read, and may raise to give up.

        Raises EOFError if the other end has gone, pydantic's ValidationError for a message of another
        type, and a plain ValueError for bytes that are no message at all.
        """
        try:
            message = json.loads(self._receive(b"", wait))
        except RecursionError:
            raise ValueError("the message is nested too deeply") from None
        return type_adapter(kind).validate_python(message)

    def _receive(self, start: bytes, wait: Callable[[], None]) -> bytes:
        size, attached = _HEADER.unpack(start + self._read(_HEADER.size - len(start), wait))
        if size > _MAX_MESSAGE_BYTES or attached > _MAX_ATTACHMENT_BYTES:
            raise ValueError("the message is too large")
        body = self._read(size, wait)
        self._attachment = self._read(attached, wait)
        return body

    def _read(self, size: int, wait: Callable[[], None]) -> bytes:
        chunks = []
        while size:
            wait()
            chunk = self.socket.recv(min(size, 1 << 20))
            if not chunk:
                raise EOFError
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    @contextlib.contextmanager
    def exit_on_hangup(self) -> Iterator[None]:
        """End this process at once if the other end closes, however busy the process is."""
        finished, finish = os.pipe()

        def watch() -> None:
            poller = select.poll()
            poller.register(self.socket, select.POLLHUP)
            poller.register(finished, select.POLLIN)
            if self.socket.fileno() in dict(poller.poll()):
                os._exit(0)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            os.write(finish, b"\0")
            watcher.join()
            os.close(finish)
            os.close(finished)


def shared_memory(size: int) -> int:
    """Create a file in memory and return its descriptor.

    Its size is sealed, because a worker that shrank it would kill the judge with SIGBUS.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.memfd_create(b"kernel-harness", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create: {os.strerror(ctypes.get_errno())}")
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    return descriptor
