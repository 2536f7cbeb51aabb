"""Decides whether a trial passes, whichever check asked for it."""

from harness.correctness.answers import GRADIENT, STATE, Mismatch
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials.comparators import COMPARATORS
from harness.trials.conduct import require_clean_call, require_finished
from harness.trials.pair import ModelPair
from harness.trials.structure import require_plain_tensors
from harness.trials.trial import Trial


class MismatchError(EvaluationError):
    """The solution's values are wrong, by `relative` of their size."""

    def __init__(self, code: Code, message: str, mismatch: Mismatch) -> None:
        super().__init__("incorrect", code, message)
        self.relative = mismatch.relative
        # Whether a coarser precision would admit them.
        self.is_slight = mismatch.code == Code.IMPRECISE


def require(pair: ModelPair, trial: Trial, code: Code | None = None, context: str = "") -> None:
    """Raise EvaluationError unless the trial passes. `code` and `context` are as for `rejection`."""
    if mismatch := examine(pair, trial):
        require_finished(pair)
        raise rejection(mismatch, code, context)


def rejection(mismatch: Mismatch, code: Code | None = None, context: str = "") -> MismatchError:
    """Make the error for a mismatch.

    A check passes its own `code`, and some words of `context`, for a solution that was right until then.
    """
    if mismatch.path.startswith(STATE):
        code = Code.STATE_MISMATCH
        context += " The module's state differs from the reference's after the call."
    elif mismatch.path.startswith(GRADIENT):
        code = Code.GRADIENT_MISMATCH
    elif mismatch.path.startswith("input"):
        context += " The reference writes into this input, and the solution must leave the same values there."
    return MismatchError(code or mismatch.code, f"{context} {mismatch.message}".strip(), mismatch)


def examine(pair: ModelPair, trial: Trial) -> Mismatch | None:
    """Return how the values disagree, if they do. Raise EvaluationError for any other kind of fault."""
    require_clean_call(trial.actual.report)
    require_plain_tensors(trial.actual)
    return COMPARATORS[pair.criteria.comparator].compare(pair, trial)
