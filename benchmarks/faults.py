"""Injects faults, drawn at random from all shipped CUDA and C++ solutions, and counts those that are caught.

It prints each fault's outcome as a line of JSON. Whether a survivor changes any result takes reading it.
"""

import argparse
import dataclasses
import json
import sys
from collections import Counter

from harness.mutation.audit import FaultOutcome, choose_faults, judge_faults
from harness.scheduling.local_pool import MAX_JUDGES_PER_GPU, LocalPool
from harness.scheduling.scheduler import Scheduler
from harness.spec import catalog
from harness.spec.job import Job, Options, no_progress


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["cuda", "cpu"], help="judge only that part of the draw")
    parser.add_argument("--timeout", type=float, default=10)
    parser.add_argument("--untimed", action="store_true", help="leave out timing, which can only catch more")
    arguments = parser.parse_args()
    policy = dataclasses.replace(catalog.find_policy("strict"), timeout=arguments.timeout)
    policy = dataclasses.replace(
        policy, timing=dataclasses.replace(policy.timing, enabled=not arguments.untimed)
    )
    jobs = [
        Job(problem, solution, policy, Options(seed=arguments.seed))
        for problem in map(catalog.find_problem, sorted(catalog.problem_paths()))
        for solution in catalog.find_solutions(problem)
        if solution.author in (catalog.SHIPPED_AUTHOR, "cpu")
    ]
    faults = [
        (job, fault)
        for job, fault in choose_faults(jobs, arguments.count, arguments.seed)
        if arguments.only in (None, "cpu" if job.solution.cpu_only else "cuda")
    ]

    def show(outcome: FaultOutcome) -> None:
        sys.stdout.write(json.dumps(dataclasses.asdict(outcome)) + "\n")
        sys.stdout.flush()

    pool = LocalPool(judges_per_gpu=MAX_JUDGES_PER_GPU)
    with Scheduler([pool], build_ahead=True) as scheduler:
        pool.warm_up(no_progress)
        outcomes = judge_faults(faults, scheduler, show)
    print(dict(Counter(each.outcome for each in outcomes)), file=sys.stderr)


if __name__ == "__main__":
    main()
