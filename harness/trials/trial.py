"""Two models that were constructed alike, and one call of each."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from harness.clients.model import CallResult
from harness.correctness.answers import GRADIENT
from harness.correctness.metrics import ErrorStats
from harness.spec.job import Workload
from harness.trials.inputs import InputSource
from harness.trials.matching import WeightGroup, WeightMatching
from harness.worker.call import Call
from harness.worker.protocol import WeightChanges
from harness.worker.tensors import Inputs

# The name of the models that a check constructs for its own use.
SCRATCH = "scratch"
NO_CHANGES = (WeightChanges(), WeightChanges())
# For the reference and for the solution, the names of some weights by path.
WeightPaths = tuple[Mapping[str, str], Mapping[str, str]]


@dataclass
class Instance:
    """One model in each worker, constructed alike, and the workload that they are running."""

    name: str
    workload: Workload
    inputs: InputSource
    # For the reference and for the solution.
    changes: tuple[WeightChanges, WeightChanges] = NO_CHANGES
    matching: WeightMatching = field(default_factory=lambda: WeightMatching((), ()))
    # The number of calls in train mode so far. State accumulates rounding error over them.
    steps: int = 0
    # The reference's errors against float64, by kind of trial, mode, TF32 setting and path.
    own_errors: dict[tuple[str, bool, bool, str], list[ErrorStats]] = field(default_factory=dict)
    # What the reference's outputs are like on the problem's own inputs.
    scales: dict[str, float] = field(default_factory=dict)
    nonfinite_share: float = 0.0
    output_bytes: int = 0
    # The variations that the reference has taken on all of its free inputs at once.
    accepted_variations: set[str] = field(default_factory=set)
    # Whether the reference is random, in train mode and in eval mode.
    is_random: dict[bool, bool] = field(default_factory=dict)
    # Whether the reference's answer may depend on its earlier calls. Timing finds that out.
    is_stateful: bool = True
    # Whether one side has been called more often than the other, as tracing does.
    is_out_of_step: bool = False

    @contextlib.contextmanager
    def running(self, workload: Workload) -> Iterator[None]:
        """Switch to another phase of the same case."""
        usual, self.workload = self.workload, workload
        try:
            yield
        finally:
            self.workload = usual

    @property
    def loaded_groups(self) -> list[WeightGroup]:
        """The weights for which the solution is given the reference's values."""
        return self.matching.unequal if self.changes[1].loads or self.changes[1].state_dict else []

    def gradient_paths(self) -> WeightPaths:
        """Return the parameters whose gradients can be compared."""
        matching, loaded = self.matching, self.loaded_groups
        groups = [
            group
            for group in matching.groups
            if all(weight.is_parameter and weight.is_float for weight in matching.first(group))
            and (matching.starts_equal(group) or group in loaded)
        ]
        return matching.paths(groups, GRADIENT)


@dataclass
class Trial:
    """One call of each model on the same inputs."""

    instance: Instance
    inputs: Inputs
    call: Call
    expected: CallResult
    actual: CallResult
    # Draws more inputs of the same kind.
    redraw: Callable[[], Inputs]
    # The reference's errors are pooled among trials of one kind.
    kind: str = "plain"
    # Whether the workers still have its inputs, so that what the calls did to them can be seen.
    is_latest: bool = True
    min_tolerance: float = 0.0
    # For each output, a scale below which errors aren't judged more finely.
    min_scales: dict[str, float] = field(default_factory=dict)
