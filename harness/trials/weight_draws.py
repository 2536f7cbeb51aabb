"""Has every worker's model draw the same weights as the reference."""

from typing import Any

from harness.clients.model import ModelClient
from harness.clients.worker import Pending
from harness.spec.job import Workload
from harness.trials.matching import WeightMatching
from harness.trials.trial import Instance
from harness.worker.protocol import GetDeviceDraws, Weight


class WeightDraws:
    """Large weights are drawn on the device if they can be, which is quicker and gives other values."""

    def __init__(self, seed: int, first: Workload, on_device: bool) -> None:
        self._seed, self._on_device = seed, {repr(first.constants): on_device}

    def are_on_device(self, workload: Workload) -> bool:
        """Once one workload has needed the host, new ones start there."""
        return self._on_device.setdefault(repr(workload.constants), all(self._on_device.values()))

    def set_on_device(self, workload: Workload, on_device: bool) -> None:
        self._on_device[repr(workload.constants)] = on_device

    def may_agree_on_host(
        self, instance: Instance, matching: WeightMatching, reference: ModelClient, solution: ModelClient
    ) -> bool:
        """Return whether the host might make weights of these models equal that the device has not.

        Only the host draws a fused layer as it draws its parts. Draws of the same sizes gain nothing there.
        """
        if not (self.are_on_device(instance.workload) and matching.missing_values):
            return False
        request = GetDeviceDraws(instance.name)
        return reference.worker.ask(request) != solution.worker.ask(request)

    def construct(
        self, client: ModelClient, name: str, workload: Workload, *arguments: Any, **options: Any
    ) -> Pending[list[Weight]]:
        """The further arguments go to `ModelClient.construct`."""
        options |= {"large_on_device": self.are_on_device(workload), "sizes": workload.sizes}
        return client.construct(name, workload.constants, self._seed, *arguments, **options)
