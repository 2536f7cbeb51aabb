"""A station's own process."""

import contextlib
import faulthandler
import json
import os
import select
import socket
import threading

from harness.stations.job import Job
from harness.timing.seat import Seat
from harness.worker.channel import Channel
from harness.workshop import Workshop


def _exit_with_caller(descriptor: int) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    poller.poll()
    os._exit(0)


def main(descriptor: int, role: str, place: str = "{}") -> None:
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_exit_with_caller, args=(descriptor,), daemon=True).start()
    channel = Channel(socket.socket(fileno=descriptor))
    with Workshop() as workshop, contextlib.suppress(EOFError, ConnectionError):
        import torch

        from harness.judge import judge
        from harness.keeper import Keeper

        keeper, paired, seat = Keeper(), role == "paired", Seat(**json.loads(place))
        while True:
            job: Job = channel.receive_pickled()
            result = judge(
                workshop,
                job.problem,
                job.solution,
                job.policy,
                job.options,
                keeper=keeper,
                paired=paired,
                seat=seat,
            )
            is_sound = result.status != "harness_error"
            try:
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
            except RuntimeError:
                is_sound = False
            channel.send_pickled((result, is_sound))
