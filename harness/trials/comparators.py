"""The ways to judge a trial's answer. A job's `Criteria` name the one that it uses."""

from dataclasses import replace

from harness.clients.model import CallResult
from harness.correctness import allclose, updates
from harness.correctness.answers import Mismatch
from harness.trials import agreement, validity
from harness.trials.conduct import require_inputs_kept, require_no_overruns
from harness.trials.inputs import OutputCheck
from harness.trials.pair import ModelPair
from harness.trials.structure import require_same_structure
from harness.trials.trial import Trial
from harness.worker.call import CopyOptions


class Scaled:
    """The harness's own rules. A problem's `check_outputs` takes their place for the outputs."""

    # Otherwise the set's check says which dtypes will do, and gets the tensors where they are.
    is_own_problem = True

    def compare(self, pair: ModelPair, trial: Trial) -> Mismatch | None:
        """Return how the values disagree, if they do. Raise EvaluationError for any other kind of fault."""
        self._require_structure(pair, trial)
        if check := trial.instance.inputs.check_outputs:
            return self._compare_by(check, pair, trial)
        return self._compare_values(pair, trial)

    def _require_structure(self, pair: ModelPair, trial: Trial) -> None:
        same_values = not trial.instance.inputs.check_outputs
        require_same_structure(
            _on_solutions_device(pair, trial), trial.actual, same_values, self.is_own_problem
        )

    def _compare_by(self, check: OutputCheck, pair: ModelPair, trial: Trial) -> Mismatch | None:
        objection = validity.judge(check, trial, on_host=self.is_own_problem)
        return objection or self._compare_values(pair, validity.without_outputs(trial))

    def _compare_values(self, pair: ModelPair, trial: Trial) -> Mismatch | None:
        require_no_overruns(pair.solution.input_overruns())
        if pair.criteria.compares_inputs and trial.is_latest:
            require_inputs_kept(pair, trial)
        inputs, wanted, given = trial.inputs.tensors, trial.expected.tensors, trial.actual.tensors
        if not pair.problem.inputs_with_role("written"):
            wanted = updates.without_returned_input(inputs, wanted, given)
            trial = replace(trial, expected=replace(trial.expected, tensors=wanted))
        mismatch = agreement.compare(pair, trial)
        if mismatch or trial.instance.is_random.get(trial.call.training):
            return mismatch
        return updates.compare(inputs, wanted, given)


class Allclose(Scaled):
    """KernelBench's comparison."""

    def _compare_values(self, pair: ModelPair, trial: Trial) -> Mismatch | None:
        standard = agreement.standard_of(pair, trial)
        return allclose.compare(trial.expected.tensors, trial.actual.tensors, standard)


class SetCheck(Scaled):
    """A set's check for the outputs, and the harness's rules for everything else."""

    is_own_problem = False


class SetCheckAndScaled(SetCheck):
    """Both must accept the outputs. The set's check is meant for its own inputs, and not for varied ones."""

    def _compare_by(self, check: OutputCheck, pair: ModelPair, trial: Trial) -> Mismatch | None:
        if trial.kind == "plain" and (objection := validity.judge(check, trial, on_host=False)):
            # The harness's own words say where the values are wrong.
            return agreement.compare(pair, trial) or objection
        return self._compare_values(pair, trial)


class SetCheckAlone(SetCheck, Allclose):
    """The verdict that a set gives at home."""

    def _require_structure(self, pair: ModelPair, trial: Trial) -> None:
        pass


COMPARATORS = {
    "scaled": Scaled(),
    "allclose": Allclose(),
    "set": SetCheck(),
    "set_and_scaled": SetCheckAndScaled(),
    "set_alone": SetCheckAlone(),
}


def _on_solutions_device(pair: ModelPair, trial: Trial) -> CallResult:
    """Return the reference's result, with the devices that it would have where the solution ran."""
    usual, given = pair.target.output_device, trial.actual.outputs
    if usual == pair.target.torch_device.type:
        return trial.expected
    if any(each.device not in (None, usual) for each in given.values()):
        watched = pair.reference.run_copy(trial.call, trial.inputs, CopyOptions(watches_host=True))
        given = given if not watched or watched.report.asked_for_host else {}
    outputs = {
        path: replace(each, device=given[path].device if path in given else usual)
        for path, each in trial.expected.outputs.items()
    }
    return replace(trial.expected, outputs=outputs)
