"""Judges problems from other sets' checkouts with their own reference as the solution, and with a fault."""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from home_evaluators import policy_of
from throughput import cause

from harness import Evaluator
from harness.spec.formats import find_problems, load_problem
from harness.spec.problem import Problem

_WRAPPER = """
import torch

def _wrapped(function):
    def call(*arguments):
        outputs = function(*arguments)
        values = list(outputs.values()) if isinstance(outputs, dict) else outputs
        first = values if isinstance(values, torch.Tensor) else values[0]
        if {has_fault}:
            # Every other element is moved by more than the largest.
            every_other = torch.arange(first.numel(), device=first.device).view(first.shape) % 2 == 0
            moved = ~first if first.dtype == torch.bool else first.float() + 1 + first.float().abs().max()
            first.copy_(torch.where(every_other, moved.float(), first.float()))
        return outputs
    return call
"""
_SOLUTIONS = {
    "gpumode": "import reference\ncustom_kernel = _wrapped(reference.ref_kernel)",
    # Some problems forbid the words of an import statement, but here the reference is the solution.
    "kernelbench-com": "Model = __import__('reference').Model\nModel.forward = _wrapped(Model.forward)",
    "gpucodeforces": "class ModelNew(Model):\n    forward = _wrapped(Model.forward)",
}


def solution_of(problem: Problem, has_fault: bool) -> str:
    wrapper = _WRAPPER.format(has_fault=has_fault)
    if (kind := policy_of(problem)) in _SOLUTIONS:
        return wrapper + _SOLUTIONS[kind]
    return f"{json.loads(problem.path.read_bytes())['reference']}\n{wrapper}\nrun = _wrapped(run)"


def draw(checkout: Path, count: int, seed: int) -> list[Problem]:
    usable = [
        each for each in map(load_problem, find_problems(checkout).values()) if not each.obstacle("9.0")
    ]
    return random.Random(seed).sample(usable, min(count, len(usable)))


def judge_both(evaluator: Evaluator, problem: Problem, policy: str | None) -> str:
    right, wrong = (
        evaluator.evaluate(
            problem, solution_of(problem, has_fault), policy=policy or policy_of(problem), timed=False
        )
        for has_fault in (False, True)
    )
    outcome = f"{right.status}, and {wrong.status} with the fault"
    causes = f": {cause(right)} / {cause(wrong)}" * ((right.status, wrong.status) != ("pass", "incorrect"))
    print(f"  {problem.path.parent}, {right.stages.get('total', 0):.0f} s: {outcome}{causes}", flush=True)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=10, help="how many problems to draw from each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", help="default: each set's own")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    with Evaluator(device=arguments.device) as evaluator:
        for checkout in arguments.checkouts:
            problems = draw(checkout, arguments.count, arguments.seed)
            counts = Counter(judge_both(evaluator, each, arguments.policy) for each in problems)
            print(f"{checkout}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
