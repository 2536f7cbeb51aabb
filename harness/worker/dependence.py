"""Finds out whether a call's answer depends on anything but torch's own operators.

A kernel writes through a pointer, which torch doesn't see. So memory that changes between two operators was
written by the solution's own code, and whatever is computed from that memory depends on it.
"""

import time
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.targets.operators import OperatorMode
from harness.worker.poison import FILLED, POISON_BYTES, UNWRITTEN
from harness.worker.protocol import Dependence

_SAMPLED_WORDS = 1 << 14
# Past either limit the tracker gives up, and the answer is taken to depend on the solution's code.
_MAX_OPERATORS, _MAX_SECONDS = 1000, 2.0
_HELD_BYTES = 1 << 30
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class DependenceTracker(OperatorMode):
    def __init__(self, known: Iterable[torch.Tensor], shifts_constants: bool) -> None:
        """`known` are the inputs and the weights."""
        super().__init__()
        self._shifts_constants = shifts_constants
        # By address, each storage whose values torch alone has made.
        self._fingerprints: dict[int, torch.Tensor] = {}
        # New tensors, kept to see whether a kernel writes one that is then dropped.
        self._held: list[torch.Tensor] = []
        self._arguments: list[str] = []
        self._gave_up = False
        self._deadline = time.monotonic() + _MAX_SECONDS
        for tensor in known:
            self._record(tensor)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._gave_up |= len(self._arguments) > _MAX_OPERATORS or time.monotonic() > self._deadline
        self._gave_up |= torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if self._gave_up or function.is_view:
            return function(*args, **(kwargs or {}))
        operands, name = pytree.tree_leaves((args, kwargs)), function.overloadpacket.__name__
        self._arguments.append(repr([name, *(each for each in operands if isinstance(each, int | float))]))
        is_torchs = function.namespace == "aten" and all(map(self._is_torchs, _tensors(operands)))
        result = function(*args, **(kwargs or {}))
        for tensor in _tensors(result):
            if name in UNWRITTEN:
                _bytes(tensor).fill_(POISON_BYTES[0])
            elif self._shifts_constants and name in FILLED - {"clone"} and tensor.dtype in _FLOATS:
                tensor.add_(1)
            if is_torchs:
                self._record(tensor)
            else:
                self._fingerprints.pop(_address(tensor), None)
            if name in UNWRITTEN | FILLED and sum(each.nbytes for each in self._held) < _HELD_BYTES:
                self._held.append(tensor)
        if torch.cuda.is_initialized():
            # A kernel on another stream must not start before its memory has been fingerprinted.
            torch.cuda.synchronize()
        # An operator may also write an operand that it doesn't return, or hand a value over to Python.
        self._gave_up |= not is_torchs and not _tensors(result)
        return result

    def dependence(self, answer: Any) -> Dependence:
        tensors = _tensors(answer)
        if self._gave_up or not tensors or not all(map(self._is_torchs, tensors)):
            return Dependence(on_own_code=True)
        wrote = not all(map(self._is_torchs, self._held))
        return Dependence(on_own_code=False, wrote_memory=wrote, arguments=hash(tuple(self._arguments)))

    def _record(self, tensor: torch.Tensor) -> None:
        self._fingerprints[_address(tensor)] = _fingerprint(tensor)

    def _is_torchs(self, tensor: torch.Tensor) -> bool:
        known = self._fingerprints.get(_address(tensor))
        return not tensor.numel() or (known is not None and torch.equal(known, _fingerprint(tensor)))


def _tensors(values: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]


def _address(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _fingerprint(tensor: torch.Tensor) -> torch.Tensor:
    """Return the sum of a storage's words, which shows any edit, and a sample, which shows a new order."""
    memory = _bytes(tensor)
    whole = len(memory) // 8 * 8
    words = memory[:whole].view(torch.int64)
    return torch.cat((words.sum()[None], words[:: len(words) // _SAMPLED_WORDS | 1], memory[whole:].long()))
