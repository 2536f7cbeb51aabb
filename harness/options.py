"""What one run chooses, beyond its problem, its solution and its policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.policy import Policy
from harness.problem import MAIN_CASE, Problem


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    # Naming a case, or setting a constant, makes that the only one checked.
    case: str | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None
    backward: bool = False
    against_compile: bool = False
    profile: bool = False
    sanitize: bool = False
    # Keeps the reference's values out of messages.
    discreet: bool = False

    def timed_constants(self, problem: Problem) -> dict[str, Any]:
        return problem.constants(self.case or MAIN_CASE, self.constants)

    def further_cases(self, problem: Problem, policy: Policy) -> dict[str, dict[str, Any]]:
        if self.case or self.constants or "cases" not in policy.checks:
            return {}
        return {case: problem.constants(case, {}) for case in problem.cases if case != MAIN_CASE}
