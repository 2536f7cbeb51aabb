"""Constructs the reference's and the solution's models, and gives them the same weights."""

from collections.abc import Sequence

import torch

from harness.clients.model import ModelClient
from harness.correctness.answers import STATE
from harness.trials.matching import WeightMatching
from harness.trials.reference import Reference
from harness.trials.trial import NO_CHANGES, Instance
from harness.worker.call import Call, Reported
from harness.worker.protocol import Weight, WeightChanges
from harness.worker.tensors import Inputs


class Constructor:
    def __init__(self, reference: Reference, solution: ModelClient) -> None:
        self._reference, self._solution, self._draws = reference, solution, reference.weight_draws
        # The reference's names of the weights that the solution has had to be given.
        self.unseeded_weights: tuple[str, ...] = ()

    def construct(self, instance: Instance) -> None:
        """Construct both models afresh, at the same time."""
        loaded = instance.changes[1].state_dict or list(map(instance.matching.name, instance.loaded_groups))
        values = self.reference_values(instance, loaded) if loaded else []
        # Reading its values leaves a fresh reference behind, and a large one takes long to construct again.
        is_fresh = loaded and instance.changes[0] == WeightChanges()
        reference = (
            None
            if is_fresh
            else self._reference.construct(instance.name, instance.workload, instance.changes[0])
        )
        solution = self._draws.construct(
            self._solution, instance.name, instance.workload, instance.changes[1], values
        )
        weights = reference.result() if reference else instance.matching.reference, solution.result()
        # Changed weights no longer have the initial values by which they were matched.
        if instance.changes == NO_CHANGES:
            self.match_weights(instance, *weights)
        instance.steps, instance.is_out_of_step = 0, False

    def match_weights(
        self, instance: Instance, reference: Sequence[Weight], solution: Sequence[Weight]
    ) -> None:
        """Match two new models' weights. If they might agree on the host, construct both again there."""
        instance.matching = WeightMatching(reference, solution, self.unseeded_weights)
        if self._draws.may_agree_on_host(instance, instance.matching, self._reference.client, self._solution):
            self._draws.set_on_device(instance.workload, False)
            self.construct(instance)

    def reference_values(self, instance: Instance, names: Sequence[str]) -> list[torch.Tensor]:
        self._reference.refresh(instance.name, instance.workload)
        reported = Reported(state={STATE + name: name for name in names})
        call = Call(instance.name, self._reference.training, skips_forward=True, reported=reported)
        tensors = self._reference.client.run(call, Inputs((), [])).tensors
        return [tensors[STATE + name].clone() for name in names]
