"""Shares a judge between the processes that torchrun or accelerate has started on one machine."""

import contextlib
import os
import secrets
import threading
from collections.abc import Sequence
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener

from harness.errors import JudgeUnavailableError
from harness.evaluator import Evaluator
from harness.process.flocks import locked
from harness.results.schema import Result
from harness.results.storage import cache_root, write_atomically
from harness.rewards.judge import LocalJudge, Pair, name_of
from harness.spec.sources import digest

_BACKLOG = 256


class MachineJudge:
    """The first process that needs the judge serves it to the others."""

    def __init__(self, asked: Evaluator) -> None:
        self._local = LocalJudge(asked)
        run = digest(name_of(asked), *(os.environ.get(each, "") for each in ("MASTER_ADDR", "MASTER_PORT")))
        # The address is no file, so it ends with its process. Only this user can read the key.
        self._address = f"\0kernel-harness-{os.getuid()}-{run[:16]}"
        self._key_file = cache_root() / "judges" / "key"

    def judge(self, pairs: Sequence[Pair]) -> list[Result]:
        try:
            with self._connect() as connection:
                connection.send(pairs)
                answer: list[Result] | Exception = connection.recv()
        except (OSError, EOFError, AuthenticationError) as error:
            raise JudgeUnavailableError(f"The process that held the judge has gone: {error!r}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _connect(self) -> Connection:
        self._key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self._key_file.parent):
            if not self._key_file.exists():
                write_atomically(self._key_file, secrets.token_bytes())
            key = self._key_file.read_bytes()
            with contextlib.suppress(ConnectionRefusedError):
                return Client(self._address, authkey=key)
            listener = Listener(self._address, backlog=_BACKLOG, authkey=key)
            # A data loader's forked worker would otherwise keep the address after this process has ended.
            os.register_at_fork(after_in_child=listener.close)
            threading.Thread(target=self._serve, args=(listener,), daemon=True).start()
            return Client(self._address, authkey=key)

    def _serve(self, listener: Listener) -> None:
        while True:
            with contextlib.suppress(ConnectionError, EOFError, AuthenticationError):
                threading.Thread(target=self._answer, args=(listener.accept(),), daemon=True).start()

    def _answer(self, connection: Connection) -> None:
        with connection, contextlib.suppress(OSError, EOFError):
            pairs = connection.recv()
            try:
                answer: list[Result] | Exception = self._local.judge(pairs)
            except Exception as error:
                answer = error
            connection.send(answer)
