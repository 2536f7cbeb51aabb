"""The device's memory, which the judge, the reference and a solution share."""

import time

import torch

from harness.clients.model import ModelClient
from harness.clients.worker import WorkerError
from harness.trials.session import ReferenceSession
from harness.worker import protocol
from harness.worker.call import Call

# With more of the device's memory in use than this, every process gives back its cache before a call.
_TIGHT_MEMORY_SHARE = 0.4
# That gains nothing if together they hold less than this share of what is free.
_NEGLIGIBLE_SHARE = 0.5
# If the harness and the reference hold this share of the device, a solution isn't blamed for running out.
_BLAMELESS_SHARE = 0.25
# Nor is it blamed if less than this share is free without it. The driver takes a while to free what it held.
_CROWDED_FREE_SHARE, _FREEING_SECONDS = 0.5, 3.0


class DeviceMemory:
    """Makes room during one evaluation, and says whose fault it is when there is none."""

    def __init__(self, session: ReferenceSession) -> None:
        self._session, self._target = session, session.target
        self.solution: ModelClient | None = None
        # Whether a copy of the reference has failed for want of memory.
        self.copy_lacked_memory = False
        # The device's free memory, as last read.
        self._free_bytes = 0.0

    @property
    def _clients(self) -> list[ModelClient]:
        return [each for each in (self._session.client, self.solution) if each]

    def is_tight(self) -> bool:
        """Return whether the device is filling up, and this evaluation holds enough for that to matter."""
        held = sum(client.buffer_bytes + client.peak_reserved_bytes for client in self._clients)
        held += self._target.reserved_bytes()
        # Asking the driver means waiting for every context that is being made on the machine.
        if held < _NEGLIGIBLE_SHARE * self._free_bytes:
            return False
        in_use = self._target.memory_in_use()
        self._free_bytes = (1 - in_use) * (self._target.memory_bytes() or 0)
        return in_use > _TIGHT_MEMORY_SHARE and held >= _NEGLIGIBLE_SHARE * self._free_bytes

    def make_room_for(self, call: Call) -> None:
        # Not before a timed call, which would then pay for allocating its memory again.
        if not call.timed and self.is_tight():
            self.release()

    def release(self) -> None:
        """Have the judge and both workers give back the memory that their allocators keep for later."""
        self._session.shared.give_up()
        for client in self._clients:
            # A worker that is still busy, such as with a build, isn't waited for.
            if client.worker.is_idle:
                client.worker.ask(protocol.ReleaseMemory())
        self._target.release_cached_memory()

    def is_short(self, error: BaseException) -> bool:
        """Return whether `error` means that the device is too small, through no fault of the solution's."""
        if not isinstance(error, WorkerError):
            return isinstance(error, torch.OutOfMemoryError)
        if not (error.is_failed_allocation and (total := self._target.memory_bytes())):
            return False
        if error.status == "problem_error":
            return True
        held = sum(client.buffer_bytes for client in self._clients)
        held += self._target.reserved_bytes() + self._session.client.worker.ask(protocol.GetReservedBytes())
        return held / total > _BLAMELESS_SHARE

    def is_taken_by_others(self) -> bool:
        """Return whether the device stays crowded. Ask only once the solution's worker has been closed."""
        deadline = time.monotonic() + _FREEING_SECONDS
        while self._target.free_memory_share() < _CROWDED_FREE_SHARE:
            if time.monotonic() > deadline:
                return True
            time.sleep(0.05)
        return False
