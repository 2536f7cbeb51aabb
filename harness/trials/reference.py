"""The reference in one evaluation: its models, its inputs and its answers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from harness.clients.model import CallResult, ModelClient
from harness.clients.worker import Pending, WorkerError
from harness.correctness.tolerance import Standard
from harness.results.codes import Code
from harness.results.storage import cached_on_disk
from harness.spec.job import Workload
from harness.trials.criteria import Criteria
from harness.trials.inputs import InputSource
from harness.trials.memory import DeviceMemory
from harness.trials.session import ReferenceSession
from harness.trials.shared import kept_bytes
from harness.trials.weight_draws import WeightDraws
from harness.worker import protocol
from harness.worker.call import Call, CopyOptions, Work
from harness.worker.tensors import Inputs

T = TypeVar("T")

# The name, in both workers, of the model that is timed.
MAIN = "main"


class Reference:
    inputs: InputSource
    weights: list[protocol.Weight]

    def __init__(self, session: ReferenceSession, memory: DeviceMemory) -> None:
        """The session has begun."""
        self.session, self.memory, self._seeds = session, memory, session.seeds
        self.problem, self.policy, self.target = session.problem, session.policy, session.target
        self.criteria = Criteria.of(self.problem, self.policy)
        self.training = session.problem.mode_under(self.policy) == "train"
        on_device = self.criteria.may_load_weights and not self.target.runs_on_host
        self.weight_draws = WeightDraws(self._seeds.fixed("weights"), session.workload, on_device)
        self.work = Work()
        # The positions of the inputs that it is said to write, or has written.
        self.written_inputs = self.problem.inputs_with_role("written")
        # How each model was constructed, for as long as no call has changed it.
        self._unchanged: dict[str, str] = {}

    @property
    def client(self) -> ModelClient:
        return self.session.client

    def prepare(self) -> None:
        """Construct the main model, and get ready to draw its inputs."""
        self.weights = self.construct(MAIN, self.session.workload).result()
        self.inputs = self.input_source(self.session.workload)

    def restart(self) -> None:
        self._unchanged.clear()
        self.session.restart_worker()

    def construct(
        self, name: str, workload: Workload, changes: protocol.WeightChanges | None = None
    ) -> Pending[list[protocol.Weight]]:
        changes = changes or protocol.WeightChanges()
        self._unchanged[name] = self._construction(workload, changes)
        kept = kept_bytes(self.target) if self._seeds.is_shared else 0
        return self.weight_draws.construct(self.client, name, workload, changes, kept_bytes=kept)

    def _construction(self, workload: Workload, changes: protocol.WeightChanges) -> str:
        return repr((workload.constants, workload.sizes, changes, self.weight_draws.are_on_device(workload)))

    def refresh(self, name: str, workload: Workload) -> None:
        """Make a model as new. The main one may be large, so it is left alone if no call has changed it."""
        if name != MAIN or self._unchanged.get(name) != self._construction(
            workload, protocol.WeightChanges()
        ):
            self.construct(name, workload)

    def draw(self, source: InputSource, workload: Workload) -> Inputs:
        """Return the next inputs, which an earlier solution may have been given too."""
        seed = self._seeds.next("inputs")
        if not self._seeds.are_repeated:
            return source.draw(seed)
        return self.session.shared.inputs(
            repr((workload.constants, workload.sizes, seed)), lambda: source.draw(seed)
        )

    def input_source(self, workload: Workload) -> InputSource:
        return InputSource(self.problem, workload, self.policy, self.target, self._seeds.fixed("load"))

    def cached(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """Return a fact about the reference that no seed affects. It is computed once on each machine."""
        settings = self.session.workload.constants, self.policy.precision, self.policy.timing.mode
        key = name, self.problem.hash, *settings, self.target.name, torch.__version__
        # What a full device hid may be found out next time.
        return cached_on_disk(key, kind, compute, keep=lambda: not self.memory.copy_lacked_memory)

    def standard(self, inputs: Sequence[torch.Tensor]) -> Standard:
        """Return what the problem's answers to such inputs are held to."""
        return Standard(
            self.policy.precision,
            {each.dtype for each in inputs},
            self.work.dtypes,
            bool(self.work.flops),
            {path: each.tolerance for path, each in self.problem.outputs.items() if each.tolerance},
            least=self.criteria.least_tolerance,
        )

    def reporting_answer(self, call: Call) -> Call:
        """Return the call, set to report what counts as this problem's answer."""
        ignored = tuple(path for path, settings in self.problem.outputs.items() if settings.ignore)
        return call.reporting(written_inputs=self.written_inputs, ignored_outputs=ignored)

    def run(self, call: Call, inputs: Inputs) -> CallResult:
        """Call the reference, after a checkpoint from which its copies and `RollBack` start."""
        if self.work.leaves_memory_unwritten and call.traps.poison is None and not call.timed:
            # Leftovers would be taken for the output's scale, or for an overflow.
            call = call.poisoned(0)
        if "copy" in self.client.buffers and not call.timed and self.memory.is_tight():
            self.drop_copy()
        self.memory.make_room_for(call)
        self.client.worker.post(protocol.Checkpoint(call.instance))
        key = self._shared_key(reporting := self.reporting_answer(call))
        if key and (known := self.session.shared.answer(key, inputs)):
            # The solution's buffer is sized by this one.
            self.client.reserve("outputs", known.report.outputs.size)
            return known
        # A call that raises may have changed the model too.
        constructed = self._unchanged.pop(call.instance, None)
        result = self.client.run(reporting, inputs, watches_state=bool(key))
        # Timed calls aren't watched, and are like the watched ones before them.
        if constructed and (result.report.left_unchanged or call.timed):
            self._unchanged[call.instance] = constructed
        is_compared = self.criteria.compares_inputs and not call.timed
        written = self.client.changed_inputs(inputs).keys() - set(self.written_inputs) if is_compared else ()
        if not written:
            if key and result.report.left_unchanged:
                self.session.shared.add_answer(key, inputs, result)
            return result
        # What it writes into its inputs is part of its answer, so call it again and have that reported.
        self.written_inputs = tuple(sorted({*written, *self.written_inputs}))
        self.client.worker.ask(protocol.RollBack(call.instance))
        return self.run(call, inputs)

    def run_all(self, calls: Sequence[tuple[Call, Inputs]]) -> None:
        """Make calls in one request, for what they leave behind."""
        for call, _ in calls:
            self._unchanged.pop(call.instance, None)
        self.client.run_all(calls)

    def run_copy(self, call: Call, inputs: Inputs, options: CopyOptions | None = None) -> CallResult | None:
        """Call a throwaway copy, such as one in float64. Return None if it can't run or doesn't fit.

        Its outputs are valid until the next copy runs.
        """
        self.memory.make_room_for(call)
        try:
            untimed = dataclasses.replace(self.reporting_answer(call), timed=None)
            key = self._shared_key(untimed, options := options or CopyOptions())
            if key and (known := self.session.shared.answer(key, inputs)):
                return known
            result = self.client.run_copy(untimed, inputs, options)
            if key:
                self.session.shared.add_answer(key, inputs, result)
            return result
        except WorkerError as error:
            if error.is_fatal:
                raise
            self.memory.copy_lacked_memory |= error.finding.code == Code.OUT_OF_MEMORY
        except torch.OutOfMemoryError:
            self.memory.copy_lacked_memory = True
        self.drop_copy()
        return None

    def _shared_key(self, call: Call, copy: CopyOptions | None = None) -> str | None:
        """Name a call whose answer, for the same inputs, is the same for every solution."""
        constructed = self._unchanged.get(call.instance)
        is_shared = constructed and self._seeds.are_repeated and not (call.timed or (copy and copy.ties))
        return repr((constructed, call, copy)) if is_shared else None

    def drop_copy(self) -> None:
        self.client.drop_buffers("copy")
