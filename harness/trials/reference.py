"""The reference session: a problem's worker, its inputs, and what is known about it, for many solutions."""

import contextlib
import dataclasses
import importlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from harness.clients.model import CallResult, ModelClient
from harness.clients.runtime import Runtime
from harness.clients.spare import SpareWorkers
from harness.clients.worker import Pending, WorkerError
from harness.correctness.tolerance import Standard
from harness.errors import listed
from harness.process import resources
from harness.process.leases import DeviceLease, SharedDeviceLease
from harness.results import dependencies
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.results.storage import cached_on_disk
from harness.spec.imports import project_imports
from harness.spec.job import Progress, Workload, no_progress
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.targets.base import Target, Trace
from harness.trials.inputs import InputSource
from harness.trials.seeds import Seeds
from harness.trials.shared import SharedWork
from harness.worker import protocol
from harness.worker.protocol import Call, CopyOptions
from harness.worker.tensors import Inputs

T = TypeVar("T")

# The name, in both workers, of the model that is timed.
MAIN = "main"
# With more of the device's memory in use than this, every process gives back its cache before a call.
_TIGHT_MEMORY_SHARE = 0.4
# That gains nothing if together they hold less than this share of what is free.
_NEGLIGIBLE_SHARE = 0.1
# If the harness and the reference hold this share of the device, a solution isn't blamed for running out.
_BLAMELESS_SHARE = 0.25
# The share of the device's memory that kept weights may take, and again kept inputs and answers.
_KEPT_SHARE = 0.015
# A container that holds anything is taken apart, so these are reported only when they are empty.
_EMPTY_CONTAINERS = ("list", "tuple", "dict", "OrderedDict", "Size")


class ReferenceSession:
    """Serves one problem's reference to one evaluation after another, each between `begin` and `end`.

    Its worker, its trace, its FLOP count and its audit outlast an evaluation. So do its weights, inputs
    and answers, if the next evaluation has the same seed.
    """

    inputs: InputSource
    weights: list[protocol.Weight]

    def __init__(
        self,
        runtime: Runtime,
        problem: Problem,
        workload: Workload,
        policy: Policy,
        target: Target,
        spares: SpareWorkers | None = None,
    ) -> None:
        self._runtime, self._spares = runtime, spares or SpareWorkers(runtime)
        self.problem, self.workload, self.policy, self.target = problem, workload, policy, target
        self.training = policy.timing.mode == "train"
        self.trace: Trace | None = None
        # Whether the reference has been called without a fault.
        self.has_run = False
        self.work = protocol.Work()
        # The positions of the inputs that the reference is said to write, or has written in this evaluation.
        self.written_inputs = problem.inputs_with_role("written")
        # By a workload's constants, whether both sides draw its large weights on the device.
        self._large_on_device: dict[str, bool] = {}
        self._client: ModelClient | None = None
        self._is_profiled = False
        self._seeds = Seeds(0)
        self._shared = SharedWork(0)
        # How each model was constructed, for as long as no call has changed it.
        self._unchanged: dict[str, str] = {}
        self._reads: set[str] = set()
        self._fingerprints: dict[str, str] = {}
        self._created = time.time()
        project_imports.forget()
        # The solution that shares the device's memory with the reference in this evaluation.
        self._solution: ModelClient | None = None
        # Whether a copy of the reference has failed for want of memory in this evaluation.
        self.copy_lacked_memory = False
        # The device's free memory, as last read in this evaluation.
        self._free_bytes = 0.0

    def serves(self, problem: Problem, workload: Workload, policy: Policy, target: Target) -> bool:
        if not dependencies.are_current(self._fingerprints):
            return False
        # By repr, because 1, 1.0 and True are equal, and are different constants.
        return repr((problem.hash, problem.path, workload, policy, target)) == repr(
            (self.problem.hash, self.problem.path, self.workload, self.policy, self.target)
        )

    @property
    def client(self) -> ModelClient:
        assert self._client
        return self._client

    @property
    def reads(self) -> set[str]:
        """The user's files that the reference has read."""
        return self._reads | (self._client.worker.reads if self._client else set())

    @property
    def may_use_tf32(self) -> bool:
        return self.work.uses_cudnn and self.target.has_tf32

    @property
    def shares_device(self) -> bool:
        """Whether other judges use the device during this evaluation's checks."""
        return isinstance(self._lease, SharedDeviceLease)

    @property
    def buffer_bytes(self) -> int:
        return self._client.buffer_bytes if self._client else 0

    @property
    def _kept_bytes(self) -> int:
        return int(_KEPT_SHARE * (self.target.memory_bytes() or resources.memory_bytes()))

    def begin(
        self,
        seeds: Seeds,
        lease: DeviceLease,
        solution: ModelClient | None = None,
        progress: Progress = no_progress,
    ) -> None:
        """Start importing the problem, in the last evaluation's worker if that was kept."""
        if not (seeds.is_shared and self._seeds.is_shared and seeds.root == self._seeds.root):
            self._shared = SharedWork(self._kept_bytes if seeds.is_shared else 0)
            if self._client and self._seeds.is_shared:
                self._client.worker.post(protocol.Reset())
        self._unchanged.clear()
        self._free_bytes = 0
        # KernelBench's verdict rests on what the host draws from one seed.
        needs_host = self.policy.comparison == "allclose" and not self.problem.rules
        self._large_on_device = {repr(self.workload.constants): not (needs_host or self.target.runs_on_host)}
        self._seeds, self._lease, self._solution, self._progress = seeds, lease, solution, progress
        self._client = self.start_client(self._client)

    def start_client(self, reused: ModelClient | None = None) -> ModelClient:
        """Return a worker that is importing the problem. The caller closes it."""
        if reused:
            self._lease.watch(reused.worker)
        client = reused or ModelClient(
            self._spares.take(self.problem, None, self.policy, self.target, self._lease, self._progress),
            self.target,
        )
        client.worker.post(
            protocol.Load(self.problem, None, self.workload.constants, self._seeds.fixed("load"))
        )
        return client

    def restart_worker(self) -> None:
        """Replace a worker that has died, as a failed assertion in a kernel makes it. Its models are gone."""
        self.close()
        self._unchanged.clear()
        self._client = self.start_client()

    def end(self, keep_worker: bool, keep_buffers: bool) -> None:
        self._solution, self.copy_lacked_memory = None, False
        self._fingerprints = dependencies.fingerprints(
            filter(self._runtime.is_lasting, self.reads), self._created
        )
        self.written_inputs = self.problem.inputs_with_role("written")
        # A profiler slows its process for good, so a worker that has been traced is never timed again.
        if self._client and keep_worker and not self._is_profiled:
            with contextlib.suppress(WorkerError):
                if not keep_buffers:
                    self._client.drop_buffers(*self._client.buffers)
                return self._client.worker.ask(protocol.Reset(self._seeds.is_shared))
        return self.close()

    def close(self) -> None:
        self._reads = self.reads
        if self._client:
            self._client.close()
        self._client, self._is_profiled = None, False

    def prepare(self) -> None:
        """Construct the main model, and get ready to draw its inputs."""
        self.weights = self.construct(MAIN, self.workload).result()
        self.inputs = self.input_source(self.workload)

    def construct(
        self, name: str, workload: Workload, changes: protocol.WeightChanges | None = None
    ) -> Pending[list[protocol.Weight]]:
        changes = changes or protocol.WeightChanges()
        self._unchanged[name] = self._construction(workload, changes)
        kept_bytes = self._kept_bytes if self._seeds.is_shared else 0
        return self.construct_in(self.client, name, workload, changes, kept_bytes=kept_bytes)

    def _construction(self, workload: Workload, changes: protocol.WeightChanges) -> str:
        return repr((workload.constants, changes, self.draws_on_device(workload)))

    def draws_on_device(self, workload: Workload) -> bool:
        """Once one workload has needed the host, new ones start there."""
        return self._large_on_device.setdefault(repr(workload.constants), all(self._large_on_device.values()))

    def set_draws_on_device(self, workload: Workload, on_device: bool) -> None:
        self._large_on_device[repr(workload.constants)] = on_device

    def refresh(self, name: str, workload: Workload) -> None:
        """Make a model as new. The main one may be large, so it is left alone if no call has changed it."""
        if name != MAIN or self._unchanged.get(name) != self._construction(
            workload, protocol.WeightChanges()
        ):
            self.construct(name, workload)

    def construct_in(
        self, client: ModelClient, name: str, workload: Workload, *arguments: Any, **options: Any
    ) -> Pending[list[protocol.Weight]]:
        """Construct any worker's model so that it draws the same weights as the reference."""
        on_device, seed = self.draws_on_device(workload), self._seeds.fixed("weights")
        return client.construct(
            name, workload.constants, seed, *arguments, large_on_device=on_device, **options
        )

    def draw(self, source: InputSource, workload: Workload) -> Inputs:
        """Return the next inputs, which an earlier solution may have been given too."""
        seed = self._seeds.next("inputs")
        if not self._seeds.are_repeated:
            return source.draw(seed)
        return self._shared.inputs(repr((workload.constants, seed)), lambda: source.draw(seed))

    def input_source(self, workload: Workload) -> InputSource:
        return InputSource(self.problem, workload, self.policy, self.target, self._seeds.fixed("load"))

    def warm_up(self, call: Call, inputs: Inputs) -> None:
        """Call the reference once and undo that. This loads its libraries, and shows that it can run."""
        with ThreadPoolExecutor(1) as importer:
            # A set's check runs in this process, where it would import these only after the build.
            importer.map(
                importlib.import_module, self.problem.rules.check_imports if self.problem.rules else ()
            )
            outputs = self.run(call, inputs).outputs.values()
        if not any(output.placement or output.value is not None for output in outputs):
            message = "The reference returns no tensor and no number, so there is nothing to compare."
            raise EvaluationError("problem_error", Code.NO_OUTPUT, message)
        known = [*(output.path for output in outputs), *map(protocol.input_path, range(len(inputs.tensors)))]
        for path in (*self.problem.outputs, *map(protocol.input_path, self.problem.inputs)):
            if path not in known:
                message = f"problem.yaml has settings for {path!r:.100}, and there is only {listed(known)}."
                raise EvaluationError("problem_error", Code.NO_OUTPUT, message)
        for output in outputs:
            if output.other_type and output.other_type not in _EMPTY_CONTAINERS:
                message = (
                    f"The reference's {output.path} is a {output.other_type[:100]}, which can't be compared."
                    " Return tensors, arrays, numbers or strings, alone or in lists, dicts or dataclasses."
                )
                raise EvaluationError("problem_error", Code.NO_OUTPUT, message)
        self.client.worker.ask(protocol.RollBack(MAIN))

    def record_work(self) -> None:
        def record() -> protocol.Work:
            options = CopyOptions(records_work=True)
            result = self.run_copy(Call(MAIN, self.training), self.inputs.draw(0), options)
            return result.report.work if result else protocol.Work()

        self.work = self.cached("work", protocol.Work, record)

    def cached(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """Return a fact about the reference that no seed affects. It is computed once on each machine."""
        settings = self.workload.constants, self.policy.precision, self.policy.timing.mode
        key = name, self.problem.hash, *settings, self.target.name, torch.__version__
        # What a full device hid may be found out next time.
        return cached_on_disk(key, kind, compute, keep=lambda: not self.copy_lacked_memory)

    def standard(self, inputs: Sequence[torch.Tensor]) -> Standard:
        """Return what the problem's answers to such inputs are held to."""
        problem = self.problem
        return Standard(
            self.policy.precision,
            {each.dtype for each in inputs},
            self.work.dtypes,
            bool(self.work.flops),
            {path: each.tolerance for path, each in problem.outputs.items() if each.tolerance},
            least=(problem.rules and problem.rules.tolerance) or 0,
        )

    def reporting_answer(self, call: Call) -> Call:
        """Return the call, set to report what counts as this problem's answer."""
        ignored = tuple(path for path, settings in self.problem.outputs.items() if settings.ignore)
        return dataclasses.replace(call, written_inputs=self.written_inputs, ignored_outputs=ignored)

    def run(self, call: Call, inputs: Inputs) -> CallResult:
        """Call the reference, after a checkpoint from which its copies and `RollBack` start."""
        if self.work.leaves_memory_unwritten and call.poison is None and not call.timed:
            # Leftovers would be taken for the output's scale, or for an overflow.
            call = dataclasses.replace(call, poison=0)
        if "copy" in self.client.buffers and not call.timed and self.is_memory_tight():
            self.drop_copy()
        self.make_room_for(call)
        self.client.worker.post(protocol.Checkpoint(call.instance))
        key = self._shared_key(reporting := self.reporting_answer(call))
        if key and (known := self._shared.answer(key, inputs)):
            # The solution's buffer is sized by this one.
            self.client.reserve("outputs", known.report.outputs.size)
            return known
        # A call that raises may have changed the model too.
        constructed = self._unchanged.pop(call.instance, None)
        result = self.client.run(reporting, inputs, watches_state=bool(key))
        # Timed calls aren't watched, and are like the watched ones before them.
        if constructed and (result.report.left_unchanged or call.timed):
            self._unchanged[call.instance] = constructed
        is_scratch = self.problem.rules and self.problem.rules.inputs_are_scratch
        is_compared = not (call.timed or is_scratch) and self.policy.comparison != "allclose"
        written = self.client.changed_inputs(inputs).keys() - set(self.written_inputs) if is_compared else ()
        if not written:
            if key and result.report.left_unchanged:
                self._shared.add_answer(key, inputs, result)
            return result
        # What it writes into its inputs is part of its answer, so call it again and have that reported.
        self.written_inputs = tuple(sorted({*written, *self.written_inputs}))
        self.client.worker.ask(protocol.RollBack(call.instance))
        return self.run(call, inputs)

    def run_copy(self, call: Call, inputs: Inputs, options: CopyOptions | None = None) -> CallResult | None:
        """Call a throwaway copy, such as one in float64. Return None if it can't run or doesn't fit.

        Its outputs are valid until the next copy runs.
        """
        self.make_room_for(call)
        try:
            untimed = dataclasses.replace(
                self.reporting_answer(call), timed=False, rehearsals=0, head_start_ms=0
            )
            key = self._shared_key(untimed, options := options or CopyOptions())
            if key and (known := self._shared.answer(key, inputs)):
                return known
            result = self.client.run(untimed, inputs, options)
            if key:
                self._shared.add_answer(key, inputs, result)
            return result
        except WorkerError as error:
            if error.is_fatal:
                raise
            self.copy_lacked_memory |= error.finding.code == Code.OUT_OF_MEMORY
        except torch.OutOfMemoryError:
            self.copy_lacked_memory = True
        self.drop_copy()
        return None

    def _shared_key(self, call: Call, copy: CopyOptions | None = None) -> str | None:
        """Name a call whose answer, for the same inputs, is the same for every solution."""
        constructed = self._unchanged.get(call.instance)
        is_shared = constructed and self._seeds.are_repeated and not (call.timed or call.ties)
        return repr((constructed, call, copy)) if is_shared else None

    def drop_copy(self) -> None:
        self.client.drop_buffers("copy")

    def start_profiler(self) -> None:
        self._is_profiled = True
        self.client.worker.post(protocol.StartProfiler())

    def clock_overhead_ms(self) -> float:
        """Return what the device's clock adds to any work. It is measured once, with the profiler."""

        def measure() -> float:
            self._is_profiled = True
            return self.client.worker.ask(protocol.MeasureClockOverhead())

        return cached_on_disk(("clock overhead", repr(self.target), torch.__version__), float, measure)

    def is_memory_tight(self) -> bool:
        """Return whether the device is filling up, and this evaluation holds enough for that to matter."""
        clients = filter(None, (self._client, self._solution))
        held = sum(client.buffer_bytes + client.peak_reserved_bytes for client in clients)
        held += self.target.reserved_bytes()
        # Asking the driver means waiting for every context that is being made on the machine.
        if held < _NEGLIGIBLE_SHARE * self._free_bytes:
            return False
        in_use = self.target.memory_in_use()
        self._free_bytes = (1 - in_use) * (self.target.memory_bytes() or 0)
        return in_use > _TIGHT_MEMORY_SHARE and held >= _NEGLIGIBLE_SHARE * self._free_bytes

    def make_room_for(self, call: Call) -> None:
        # Not before a timed call, which would then pay for allocating its memory again.
        if not call.timed and self.is_memory_tight():
            self.release_cached_memory()

    def release_cached_memory(self) -> None:
        """Have the judge and both workers give back the memory that their allocators keep for later."""
        self._shared = SharedWork(0)
        for client in filter(None, (self._client, self._solution)):
            # A worker that is still busy, such as with a build, isn't waited for.
            if client.worker.is_idle:
                client.worker.ask(protocol.ReleaseMemory())
        self.target.release_cached_memory()

    def is_short_of_memory(self, error: BaseException) -> bool:
        """Return whether `error` means that the device is too small, through no fault of the solution's."""
        if not isinstance(error, WorkerError):
            return isinstance(error, torch.OutOfMemoryError)
        if (
            error.finding.code != Code.OUT_OF_MEMORY
            or error.is_fatal
            or not (total := self.target.memory_bytes())
        ):
            return False
        if error.status == "problem_error":
            return True
        held = self.buffer_bytes + (self._solution.buffer_bytes if self._solution else 0)
        held += self.target.reserved_bytes() + self.client.worker.ask(protocol.GetReservedBytes())
        return held / total > _BLAMELESS_SHARE
