"""All that one judgement needs."""

from dataclasses import dataclass, field

from harness.options import Options
from harness.policy import Policy
from harness.problem import Problem
from harness.recording import stopped
from harness.result import Result, Stop
from harness.solution import Solution


@dataclass(frozen=True)
class Job:
    problem: Problem
    solution: Solution
    policy: Policy
    options: Options = field(default_factory=Options)

    def stopped(self, stop: Stop) -> Result:
        return stopped(stop, self.problem, self.solution, self.policy)
