"""A Ray cluster's nodes, each with one actor. Nodes that join later are used too."""

import logging
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import harness
from harness.batch.dispatch import Lost, Node
from harness.batch.remote import RemoteMachine, Shipment
from harness.build.service import Progress
from harness.result import Result, Stop
from harness.stations.job import Job
from harness.userfile import UsageError

# How long a batch waits for a node to judge on, once it has none.
_PATIENCE_SECONDS = 120
_LOOK_SECONDS = 2
# Far above what the dispatcher sends at once.
_ACTOR_THREADS = 1000


class _Node:
    def __init__(self, cluster: "Cluster", actor: Any, builders: int, judges: int) -> None:
        self._cluster, self._actor = cluster, actor
        self.builders, self.judges = builders, judges

    def build(self, job: Job) -> Shipment:
        shipment: Shipment = _answer(self._actor.build.remote(job, self._cluster.archs))
        return shipment

    def judge(self, job: Job, built: Shipment | None) -> Result:
        result: Result = _answer(self._actor.judge.remote(job, built))
        return result


def _answer(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise Stop("harness_error", "internal_error", f"A node failed: {error.cause!r:.500}") from None
    except ray.exceptions.RayError:
        raise Lost from None


class Cluster:
    def __init__(self, address: str, device: str, progress: Progress) -> None:
        self._address, self._device, self._progress = address, device, progress
        self.archs: str | None = None
        self._seen: set[str] = set()
        self._starting: dict[Any, tuple[Any, bool, bool]] = {}
        self._looked = self._last_at_work = 0.0
        self._last_failure = ""
        self._joined = False

    def _join(self) -> None:
        self._progress("waiting for the cluster")
        # The nodes get this copy of the harness, so that none judges by other rules.
        environment = {"py_modules": [str(Path(harness.__file__).parent)]}
        options: dict[str, Any] = {"include_dashboard": False} if self._address == "local" else {}
        try:
            ray.init(
                self._address,
                runtime_env=environment,
                logging_level=logging.ERROR,
                log_to_driver=False,
                **options,
            )
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"Can't join the Ray cluster at {self._address}: {str(error)[:300]} Check the address, or"
                " pass --ray local."
            ) from None
        self._joined, self._last_at_work = True, time.monotonic()

    def new_nodes(self, at_work: int) -> list[Node]:
        if not self._joined:
            self._join()
        now = time.monotonic()
        if now - self._looked > _LOOK_SECONDS:
            self._looked = now
            self._start_actors()
        if at_work or any(judges for *_, judges in self._starting.values()):
            self._last_at_work = now
        elif now - self._last_at_work > _PATIENCE_SECONDS:
            message = (
                "The cluster has no node to judge on. Add one and run again, which resumes."
                f" {self._last_failure}"
            )
            raise Stop("harness_error", "node_lost", message.strip())
        # A builder is of no use until a judge has said what to build for.
        awaited = [start for start, (*_, judges) in self._starting.items() if judges or self.archs]
        ready, _ = ray.wait(awaited, num_returns=len(awaited), timeout=0) if awaited else ([], [])
        return [node for reference in ready if (node := self._started(reference))]

    def _start_actors(self) -> None:
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if self._device == "auto":
            # Settled once, so that losing the GPUs doesn't move the batch to the CPUs.
            self._device = "cuda" if any(have.get("GPU") for have in nodes.values()) else "cpu"
        on_gpus = self._device != "cpu"
        # On CPUs, the nodes started with a `judge` resource stand for those with a GPU.
        judges = {name for name, have in nodes.items() if have.get("GPU" if on_gpus else "judge")}
        builders = {name for name, have in nodes.items() if have.get("CPU")}
        judges = judges or (set() if on_gpus else builders)
        builders = builders - judges or judges
        for name in (judges | builders) - self._seen:
            self._seen.add(name)
            actor: Any = (
                ray.remote(RemoteMachine)
                .options(
                    num_cpus=0,
                    num_gpus=nodes[name]["GPU"] if on_gpus and name in judges else 0,
                    max_concurrency=_ACTOR_THREADS,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False),
                )
                .remote()
            )
            started = actor.start.remote(self._device if name in judges else None)
            self._starting[started] = actor, name in builders, name in judges

    def _started(self, reference: Any) -> Node | None:
        actor, builds, judges = self._starting.pop(reference)
        try:
            builders, stations, archs = ray.get(reference)
        except ray.exceptions.RayError as error:
            self._last_failure = f"One couldn't start: {str(error)[-300:]}"
            self._progress(f"waiting for nodes. {self._last_failure}")
            return None
        if judges:
            self.archs = self.archs or archs
        return _Node(self, actor, builders * builds, stations * judges)

    def close(self) -> None:
        if self._joined:
            ray.shutdown()
