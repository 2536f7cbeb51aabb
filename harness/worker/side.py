"""One side of a comparison, as the judge sees it: a worker, and the buffers that the judge lends it."""

import dataclasses
import math
import os
import pickle
import time
from dataclasses import dataclass
from typing import Any

import torch

from harness.worker.buffers import Buffer, Placement, place
from harness.worker.construction import Changes, Slot
from harness.worker.handle import Worker
from harness.worker.protocol import Call, Shadow

_GUARD_BYTES = 4096
# As a float it is huge and finite: adding it in shows, while reading it and masking it out is harmless.
_GUARD = 0x7F


@dataclass(frozen=True)
class Inputs:
    # The model's arguments, with a `TensorAt` in place of each tensor.
    arguments: Any
    tensors: list[torch.Tensor]


@dataclass(frozen=True)
class Entry:
    """One output, gradient or piece of state."""

    # For a tensor: its dtype, shape and device. Otherwise what it is.
    placement: Placement | None = None
    device: str | None = None
    value: Any = None
    object: str | None = None
    subclass: str | None = None
    # A view of the judge's buffer, which the worker's next call overwrites. None where it didn't fit.
    tensor: torch.Tensor | None = None


@dataclass(frozen=True)
class Reply:
    entries: dict[str, Entry]
    ms: float
    # By the judge's own clock, from asking to being answered.
    wall_ms: float
    leftover_ms: float
    launch_error: str | None
    pins_cache: bool
    breaches: list[str]
    drew_random: bool
    flops: int | None
    uses_cudnn: bool

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {path: entry.tensor for path, entry in self.entries.items() if entry.tensor is not None}


class Side:
    def __init__(self, worker: Worker, device: torch.device) -> None:
        self.worker, self.device = worker, device
        self.buffers: dict[str, Buffer] = {}
        self._arguments = b""
        self._placements: tuple[Placement, ...] | None = None

    def close(self) -> None:
        self.worker.close()
        self.buffers.clear()

    def reserve(self, name: str, size: int) -> None:
        if name in self.buffers and self.buffers[name].size >= size:
            return
        self.buffers.pop(name, None)
        buffer, descriptor = Buffer.create(size, self.device)
        try:
            self.worker.ask("attach", [descriptor], name=name, size=buffer.size)
        finally:
            os.close(descriptor)
        self.buffers[name] = buffer

    def upload(self, tensors: list[torch.Tensor], buffer: str = "inputs") -> tuple[Placement, ...]:
        """Like tensors always land at the same addresses, with guard zones between them."""
        placements = _laid_out(tensors)
        self.reserve(buffer, (placements[-1].end if placements else 0) + _GUARD_BYTES)
        if placements != self._placements:
            self._placements = placements
            for _, _, zone in self._guards():
                zone.fill_(_GUARD)
        for tensor, placement in zip(tensors, placements, strict=True):
            self.buffers[buffer].bytes[placement.offset : placement.end] = _raw(tensor)
        return placements

    def _guards(self) -> list[tuple[int, str, torch.Tensor]]:
        memory, half = self.buffers["inputs"].bytes, _GUARD_BYTES // 2
        return [
            (number, side, memory[start : start + half])
            for number, placement in enumerate(self._placements or ())
            for side, start in (
                ("before the start of", placement.offset - half),
                ("past the end of", placement.end),
            )
        ]

    def breached_inputs(self) -> list[str]:
        guards = self._guards()
        counts = (torch.stack([zone for *_, zone in guards]) != _GUARD).sum(1).tolist() if guards else []
        found = [
            f"{count} bytes {side} input {number}"
            for (number, side, _), count in zip(guards, counts, strict=True)
            if count
        ]
        if found:
            self._placements = None
        return found

    def changed_inputs(self, inputs: Inputs) -> dict[int, torch.Tensor]:
        """Those that the last call left changed, by position."""
        buffer = self.buffers["inputs"]
        return {
            number: buffer.tensor(placement)
            for number, (tensor, placement) in enumerate(
                zip(inputs.tensors, self._placements or (), strict=True)
            )
            if not same_bytes(buffer.bytes[placement.offset : placement.end], _raw(tensor))
        }

    def construct(
        self,
        instance: str,
        constants: dict[str, Any],
        seed: int,
        changes: Changes,
        sent: list[torch.Tensor] | None = None,
        compiled: bool = False,
    ) -> None:
        """Only asks; `slots` waits."""
        placements = self.upload(sent) if sent else ()
        if sent:
            self._synchronize()
        self.worker.post(
            "construct",
            instance=instance,
            constants=constants,
            seed=seed,
            changes=changes,
            sent=placements,
            compiled=compiled,
        )

    def slots(self) -> list[Slot]:
        reply = self.worker.collect()
        with self.worker.reading():
            slots = [Slot(**{**slot, "shape": tuple(slot["shape"])}) for slot in reply["slots"]]
            hash(tuple(slots))
            return slots

    def prepare(self, call: Call, inputs: Inputs) -> Call:
        # A rehearsal runs on the last call's values, which must suit this call's shapes and arguments.
        arguments = pickle.dumps(inputs.arguments)
        if call.rehearsals and (self._arguments, self._placements) != (arguments, _laid_out(inputs.tensors)):
            call = dataclasses.replace(call, rehearsals=0)
        self._arguments = arguments
        placements = self.upload(inputs.tensors, "staging" if call.rehearsals else "inputs")
        self._synchronize()
        return dataclasses.replace(call, arguments=inputs.arguments, placements=placements)

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def call(self, call: Call, shadow: Shadow | None = None) -> Reply:
        """`call` comes from `prepare`. Only the reference decides how large a buffer grows."""
        name = "shadow" if shadow else "outputs"
        started = time.perf_counter()
        reply = (
            self.worker.ask("shadow", call=call, shadow=shadow)
            if shadow
            else self.worker.ask("call", call=call)
        )
        wall_ms = (time.perf_counter() - started) * 1e3
        if self.worker.is_reference and not reply["fitted"]:
            self.reserve(name, reply["size"])
            reply.update(self.worker.ask("publish", name=name))
        with self.worker.reading():
            times = [float(reply.get(key, 0)) for key in ("ms", "leftover_ms")]
            if not all(0 <= value < math.inf for value in times):
                raise ValueError("a time is not a number")
            return Reply(
                entries={
                    str(entry.pop("path")): self._entry(entry, name, reply["fitted"])
                    for entry in reply["entries"]
                },
                ms=times[0],
                wall_ms=wall_ms,
                leftover_ms=times[1],
                launch_error=reply.get("launch_error"),
                pins_cache=bool(reply.get("pins_cache")),
                breaches=[str(breach)[:200] for breach in reply.get("breaches", ())],
                drew_random=bool(reply.get("drew_random")),
                flops=reply.get("flops"),
                uses_cudnn=bool(reply.get("uses_cudnn")),
            )

    def _entry(self, data: dict[str, Any], buffer: str, fitted: bool) -> Entry:
        if "placement" not in data:
            return Entry(value=data.get("value"), object=data.get("object"), subclass=data.get("subclass"))
        given = data["placement"]
        placement = Placement(
            str(given["dtype"]),
            tuple(map(int, given["shape"])),
            tuple(map(int, given["stride"])),
            int(given["offset"]),
        )
        return Entry(
            placement, str(data["device"]), tensor=self.buffers[buffer].tensor(placement) if fitted else None
        )


def _laid_out(tensors: list[torch.Tensor]) -> tuple[Placement, ...]:
    placements: list[Placement] = []
    for tensor in tensors:
        placements.append(place(tensor, (placements[-1].end if placements else 0) + _GUARD_BYTES))
    return tuple(placements)


def _raw(tensor: torch.Tensor) -> torch.Tensor:
    """The bytes from its first element to its last."""
    return tensor.as_strided((place(tensor, 0).span,), (1,)).view(torch.uint8)


def same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    if len(one) % 8 == 0 and one.storage_offset() % 8 == 0 and other.storage_offset() % 8 == 0:
        one, other = one.view(torch.int64), other.view(torch.int64)
    return torch.equal(one, other)
