"""What the parts of a started worker share."""

from dataclasses import dataclass, field

import torch

from harness.spec.policy import Precision
from harness.targets.base import Stopwatch, Target
from harness.worker.allocations import PoisonedAllocations
from harness.worker.call import Placement
from harness.worker.extensions import Extensions
from harness.worker.snapshot import Snapshot
from harness.worker.tensors import Buffer


@dataclass
class Context:
    target: Target
    precision: Precision
    extensions: Extensions
    # A worker that only builds has none.
    stopwatch: Stopwatch = field(init=False)
    allocations: PoisonedAllocations = field(default_factory=PoisonedAllocations)
    # The judge's buffers, by name.
    buffers: dict[str, Buffer] = field(default_factory=dict)
    # The outputs of the last request's calls, by the buffer that they are copied to.
    snapshots: dict[str, list[Snapshot]] = field(default_factory=dict)

    def inputs(self, placements: tuple[Placement, ...]) -> list[torch.Tensor]:
        return [self.target.adopt(self.buffers["inputs"].tensor(each)) for each in placements]

    def release_memory(self) -> None:
        self.snapshots.clear()
        self.target.release_cached_memory()
