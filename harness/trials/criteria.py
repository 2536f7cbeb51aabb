"""What a job's answers are held to. The policy and a problem's set each have a say, which is read here."""

from dataclasses import dataclass, replace
from typing import Literal

from harness.spec.policy import Policy
from harness.spec.problem import Problem


@dataclass(frozen=True)
class Criteria:
    """The defaults are the harness's own."""

    # Which of `COMPARATORS` judges a trial.
    comparator: Literal["scaled", "allclose", "set", "set_and_scaled", "set_alone"] = "scaled"
    # Whether more counts than the outputs of the policy's trials, such as those of timed calls.
    is_thorough: bool = True
    # Whether a solution may be given the reference's weights. Otherwise they are what the host draws.
    may_load_weights: bool = True
    # Whether a solution may write into its inputs as it likes.
    inputs_are_scratch: bool = False
    least_tolerance: float = 0
    # A further case tests sizes rather than values, so fewer inputs are enough. None leaves it to the policy.
    further_case_trials: int | None = 2
    # How many times the reference's bytes a solution's outputs may take.
    output_growth: int = 1
    # Slow modules that the comparison imports.
    check_imports: tuple[str, ...] = ()

    @property
    def compares_inputs(self) -> bool:
        return self.is_thorough and not self.inputs_are_scratch

    @classmethod
    def of(cls, problem: Problem, policy: Policy) -> "Criteria":
        rules, is_scaled = problem.rules, policy.comparison == "scaled"
        if not rules:
            return cls() if is_scaled else _KERNELBENCH
        of_set = cls(
            "set" if rules.tolerance is None else "set_and_scaled",
            inputs_are_scratch=rules.inputs_are_scratch,
            least_tolerance=rules.tolerance or 0,
            # Its check may accept a wider dtype than the reference's.
            output_growth=8,
            check_imports=rules.check_imports,
        )
        at_home = replace(of_set, comparator="set_alone", is_thorough=False, further_case_trials=None)
        return of_set if is_scaled else at_home


_KERNELBENCH = Criteria("allclose", is_thorough=False, may_load_weights=False)
