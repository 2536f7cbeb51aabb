"""What a newly forked child becomes."""

import contextlib
import ctypes
import faulthandler
import os
import socket
import sys
from dataclasses import asdict
from pathlib import Path

from harness.build import builder
from harness.build.slim.index import Index
from harness.build.slim.kit import Kit, KitError, build_kit
from harness.worker import sandbox
from harness.worker.channel import Channel
from harness.worker.runner import serve_model
from harness.worker.spawner import Role


def preload(kit: Kit | None) -> None:
    """In the parent. A builder that finds the kit damaged says so itself."""
    if kit:
        with contextlib.suppress(OSError, ValueError):
            ctypes.CDLL(str(kit.glue))
            Index.load(kit.index_path(False))
            Index.load(kit.index_path(True))


def run(role: Role, main: int, builds: int, output: int, folder: Path) -> None:
    for standard in (1, 2):
        os.dup2(output, standard)
    os.close(output)
    sys.dont_write_bytecode = True
    faulthandler.enable(all_threads=False)
    sandbox.bind_to_parent()
    channel = Channel(socket.socket(fileno=main))
    if role == "model":
        serve_model(channel, Channel(socket.socket(fileno=builds)), folder)
    elif role == "builder":
        request, toolchain, kit = channel.receive_pickled()
        sandbox.contain(folder)
        outcome, library = builder.build(
            request, toolchain, kit, lambda reason: channel.send_json({"stock": reason})
        )
        channel.send_json({"outcome": asdict(outcome)}, library)
    else:
        try:
            build_kit(*channel.receive_pickled())
            channel.send_json({"failure": None})
        except (KitError, OSError) as error:
            channel.send_json({"failure": str(error)})
