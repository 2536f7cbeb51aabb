"""The further models that a solution is timed against. One that fails is dropped, and fails nothing else."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence

from harness.clients.jit_cache import JitCache
from harness.clients.model import ModelClient
from harness.correctness.answers import GRADIENT, Mismatch
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.spec.solution import Solution
from harness.trials import agreement
from harness.trials.matching import WeightMatching
from harness.trials.pair import ModelPair
from harness.trials.trial import SCRATCH, Instance, Trial
from harness.worker.protocol import Discard, Load, Weight, WeightChanges

COMPILE = "compile"


class Baseline:
    """Another solution, or else the reference under `torch.compile`. The caller closes its client."""

    def __init__(self, pair: ModelPair, name: str, solution: Solution | None = None) -> None:
        self._pair, self.name, self._solution = pair, name, solution
        self.has_failed = False
        # The names of its parameters, by the paths of their gradients.
        self.gradients: dict[str, str] = {}
        self._jit_cache = JitCache(pair.runtime, pair.job, solution, pair.target.architecture)
        if solution:
            worker = pair.runtime.start_worker(
                pair.problem, solution, pair.policy, pair.target, pair.progress
            )
            self._jit_cache.restore(worker)
            worker.post(
                Load(pair.problem, solution, pair.job.workloads[0].constants, pair.seeds.fixed("load"))
            )
            self.client = ModelClient(worker, pair.target)
        else:
            self.client = pair.reference.session.start_client()
            self.client.worker.timeout = max(pair.policy.timeout, pair.policy.build.timeout)
            self._jit_cache.restore(self.client.worker)

    def save_jit_cache(self) -> None:
        if not self.has_failed:
            with self.dropped_on_failure():
                self._jit_cache.save(self.client.worker)

    @contextlib.contextmanager
    def dropped_on_failure(self) -> Iterator[None]:
        try:
            yield
        except EvaluationError as error:
            self.has_failed = True
            self.client.worker.close()
            if self._solution:
                self._pair.result.report(Code.BASELINE_FAILED, f"{self.name} couldn't be timed. {error}")
            else:
                message = f"torch.compile couldn't run the reference, so it wasn't timed. {error}"
                self._pair.result.report(Code.COMPILE_RIVAL_FAILED, message)

    def prepare(self, instance: Instance) -> None:
        """Construct the instance's model, and call it once."""
        pair = self._pair
        with self.dropped_on_failure(), contextlib.ExitStack() as restoring:
            construct = functools.partial(
                pair.reference.weight_draws.construct, self.client, instance.name, instance.workload
            )
            weights = construct(compiled=not self._solution).result()
            if self._solution and pair.reference.weight_draws.may_agree_on_host(
                instance,
                WeightMatching(instance.matching.reference, weights),
                pair.reference.client,
                self.client,
            ):
                restoring.callback(pair.reference.weight_draws.set_on_device, instance.workload, True)
                pair.reference.weight_draws.set_on_device(instance.workload, False)
                weights = construct().result()
            names = (each.name for each in weights if each.name and each.is_parameter and each.is_float)
            self.gradients = {GRADIENT + name: name for name in names}
            if self._solution:
                self._compare(instance, weights)
            else:
                self.client.run(pair.new_call(instance), pair.draw(instance))

    def _compare(self, instance: Instance, weights: Sequence[Weight]) -> None:
        """Warn if it differs from a fresh reference, even when it is given that one's weights."""
        pair = self._pair
        fresh = dataclasses.replace(instance, name=f"{SCRATCH} baseline", own_errors={})
        matching = WeightMatching(pair.reference.construct(fresh.name, fresh.workload).result(), weights)
        mismatch = self._first_mismatch(instance, fresh)
        if matching.loads and (mismatch or instance.inputs.check_outputs):
            values = pair.models.reference_values(fresh, list(map(matching.name, matching.unequal)))
            changes = WeightChanges(loads=matching.loads)
            pair.reference.weight_draws.construct(
                self.client, instance.name, fresh.workload, changes, values
            ).result()
            mismatch = self._first_mismatch(instance, fresh)
        if mismatch:
            pair.result.report(
                Code.BASELINE_DIFFERS, f"{self.name} is timed, but it is wrong: {mismatch.message}"
            )
        pair.reference.client.worker.ask(Discard(fresh.name))

    def _first_mismatch(self, instance: Instance, fresh: Instance) -> Mismatch | None:
        pair = self._pair
        inputs, call = pair.draw(instance), pair.new_call(fresh)
        expected = pair.reference.run(call, inputs)
        self.client.reserve("outputs", pair.reference.client.buffers["outputs"].size)
        actual = self.client.run(dataclasses.replace(call, instance=instance.name), inputs)
        trial = Trial(fresh, inputs, call, expected, actual, lambda: pair.draw(instance))
        # A problem's own check may accept answers that differ.
        return None if instance.inputs.check_outputs else agreement.compare(pair, trial)
