"""Times a reference against itself, and kernels that spin for a known time, by either clock. Needs a GPU."""

import argparse
import contextlib
import dataclasses
import functools
import statistics
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import Evaluator
from harness.clients.runtime import Runtime
from harness.pipeline.judge import Judge
from harness.results.schema import Result, Timing
from harness.spec.catalog import find_policy
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options
from harness.spec.problem import Problem
from harness.spec.solution import Solution

HERE = Path(__file__).parent
# The rows and the passes over them that take about 20 us, 200 us and 2 ms on an H100.
SIZES = {"20 us": (256, 1), "200 us": (8192, 2), "2 ms": (65536, 3)}
SPINS_US, DEVICE_SPINS_US = (20, 200, 2000), (5, 20, 200)
ITSELF = Solution("itself", "", HERE / "noise_inputs/itself.py", "ModelNew = Model")
# The checks have no bearing on a time.
POLICY = dataclasses.replace(find_policy("strict"), trials=1, checks=(), probes="none")
Timer = Callable[..., list[Timing]]


def problem_named(name: str) -> Problem:
    return load_problem(HERE / f"noise_inputs/{name}.py")


def timing_of(result: Result) -> Timing:
    if result.timing is None:
        raise SystemExit(f"{result.status}: {result.findings}")
    return result.timing


def time_alone(
    runtime: Runtime, solution: Solution, problem: str, runs: int, **constants: int
) -> list[Timing]:
    job = Job(problem_named(problem), solution, POLICY, Options("cuda", constants=constants))
    timings = []
    for _ in range(runs):
        # Each run gets new workers, because the differences between processes are part of the noise.
        with contextlib.closing(Judge(runtime)) as judge:
            timings.append(timing_of(judge.evaluate(job)))
    return timings


def time_in_batch(
    evaluator: Evaluator, solution: Solution, problem: str, runs: int, **constants: int
) -> list[Timing]:
    pairs = [(problem_named(problem), solution)] * runs
    return list(map(timing_of, evaluator.evaluate_many(pairs, constants=constants)))


def time_against_itself(timed: Timer, size: str, runs: int) -> None:
    rows, passes = SIZES[size]
    timings = timed(ITSELF, "passes", runs, rows=rows, passes=passes)
    median_us = statistics.median(timing.reference.median_ms for timing in timings) * 1e3
    ties = sum(timing.verdict == "tie" for timing in timings)
    print(
        f"about {size} ({median_us:.1f} us): {ties} of {runs} tie; ratios",
        *(f"{ratio:.3f}" for ratio in sorted(timing.speedup for timing in timings)),
        flush=True,
    )


def time_spins(timed: Timer) -> None:
    spinner = load_solution(HERE / "noise_inputs/spin.py")
    empty_us, *spun_us = (
        timed(spinner, "passes", 1, rows=1, passes=0, spin_us=us)[0].solution.median_ms * 1e3
        for us in (0, *SPINS_US)
    )
    for wanted, measured in zip(SPINS_US, spun_us, strict=True):
        print(
            f"a spin of {wanted} us: {measured - empty_us:.1f} us, net of an empty kernel's {empty_us:.1f} us"
        )


def time_on_device(timed: Timer, factor: float, runs: int) -> None:
    """Time a kernel of 10 us against one that spins `factor` times as long."""
    longer = dataclasses.replace(ITSELF, source=f"class ModelNew(Model):\n    factor = {factor}")
    timings = timed(longer, "sleep", runs)
    traced = (
        statistics.median((side.device_ms or 0) * 1e3 for side in sides)
        for sides in zip(*((each.reference, each.solution) for each in timings), strict=True)
    )
    on_device = [each.device for each in timings if each.device]
    print(
        "{:.2f} against {:.2f} us:".format(*traced),
        dict(Counter(each.verdict for each in on_device)),
        *(f"{ratio:.3f}" for ratio in sorted(each.speedup for each in on_device)),
        flush=True,
    )


def compare_with_profiler(timed: Timer) -> None:
    spinner = load_solution(HERE / "noise_inputs/spin.py")
    for us in DEVICE_SPINS_US:
        (timing,) = timed(spinner, "passes", 1, rows=1, passes=0, spin_us=us)
        assert timing.device and timing.solution.device_ms
        measured_us, traced_us = timing.device.solution.median_ms * 1e3, timing.solution.device_ms * 1e3
        print(f"a spin of {us} us: {measured_us:.2f} us, and {traced_us:.2f} us by CUPTI", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--clock", choices=["call", "device"], default="call")
    parser.add_argument("--batch", action="store_true", help="judge the runs together, as a batch does")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        timed: Timer = (
            functools.partial(time_in_batch, stack.enter_context(Evaluator(POLICY, "cuda")))
            if arguments.batch
            else functools.partial(time_alone, stack.enter_context(Runtime()))
        )
        if arguments.clock == "device":
            compare_with_profiler(timed)
            # The kernel's start is the same for both, so this makes it 5% longer.
            for factor in (1, 1.055):
                time_on_device(timed, factor, arguments.runs)
            return
        for size in SIZES:
            time_against_itself(timed, size, arguments.runs)
        time_spins(timed)


if __name__ == "__main__":
    main()
