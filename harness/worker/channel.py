"""Messages over a Unix socket. The judge sends pickles; what it reads is always JSON."""

import json
import os
import pickle
import socket
import struct
from collections.abc import Callable, Sequence
from typing import Any

_HEADER = struct.Struct("<QQ")
_MAX_MESSAGE_BYTES = 32 << 20
_MAX_ATTACHMENT_BYTES = 1 << 30
_MAX_DESCRIPTORS = 4


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        # Those that came with the last pickled message.
        self.descriptors: list[int] = []
        self._attachment = b""

    def close(self) -> None:
        self.socket.close()

    def take_attachment(self) -> bytes:
        """The raw bytes that came with the last message."""
        attachment, self._attachment = self._attachment, b""
        return attachment

    def send_json(self, message: dict[str, Any], attachment: bytes = b"") -> None:
        self._send(json.dumps(message).encode(), attachment, ())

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

    def receive_json(self, wait: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """`wait` runs before every read, so that half a message can't stall the reader.

        Raises EOFError where the other end has gone, and ValueError where it sends nonsense.
        """
        try:
            message = json.loads(self._receive(b"", wait))
        except RecursionError:
            raise ValueError("the message is nested too deeply") from None
        if not isinstance(message, dict):
            raise ValueError("the message is not an object")
        return message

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
