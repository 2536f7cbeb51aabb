"""What the judge tells a model's worker."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.device import Device
from harness.problem import Problem
from harness.solution import Solution
from harness.worker.buffers import Placement

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class TensorAt:
    """Stands for one of the tensors in a list of arguments."""

    position: int


def taken_apart(
    values: Iterable[Any], device: torch.device, dtype: torch.dtype | None
) -> tuple[Any, list[torch.Tensor]]:
    """The arguments with a `TensorAt` for each tensor, and those tensors, the floats as `dtype`."""
    tensors: list[torch.Tensor] = []

    def take(tensor: torch.Tensor) -> TensorAt:
        if tensor.layout != torch.strided:
            raise TypeError("sparse inputs aren't supported; return their parts as dense tensors")
        tensors.append(
            tensor.detach().resolve_conj().to(device, dtype if tensor.is_floating_point() else None)
        )
        return TensorAt(len(tensors) - 1)

    return pytree.tree_map_only(torch.Tensor, take, list(values)), tensors


@dataclass(frozen=True)
class Call:
    instance: str
    training: bool
    # For the model's own randomness. It has nothing to do with the inputs' seed.
    seed: int = 0
    arguments: Any = ()
    placements: tuple[Placement, ...] = ()
    timed: bool = False
    # Untimed calls on the last call's values, after which the new ones are copied in from the staging buffer.
    rehearsals: int = 0
    poisoned: bool = False
    # Stalls torch's side streams first, so that work which isn't waited for comes too late.
    stalled_streams: bool = False
    without_tf32: bool = False
    backward: bool = False
    # To read the state alone.
    skips_forward: bool = False
    # By label, the parameters and buffers to report after the call, and those to report the gradients of.
    state: Mapping[str, str] = field(default_factory=dict)
    gradients: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Shadow:
    """A call to a throwaway copy of the reference, as it was at its last checkpoint."""

    float64: bool = False
    # The relative size and the seed of a small change to every input value.
    jitter: tuple[float, int] | None = None
    # By name, tensors to put noise on first.
    noise: Mapping[str, int] = field(default_factory=dict)
    count_flops: bool = False


@dataclass(frozen=True)
class WatchedRun:
    """Every case once in each mode, under compute-sanitizer."""

    problem: Problem
    solution: Solution
    device: Device
    precision: str
    cases: Sequence[Mapping[str, Any]]
    backward: bool
    watches_libraries: bool = False
