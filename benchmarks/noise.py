"""Times a reference against itself, and kernels that spin for a known time, by either clock. Needs a GPU."""

import argparse
import contextlib
import dataclasses
import statistics
from collections import Counter
from pathlib import Path

from harness.clients.runtime import Runtime
from harness.pipeline.judge import Judge
from harness.results.schema import Result, Timing
from harness.spec.catalog import find_policy
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options
from harness.spec.solution import Solution

HERE = Path(__file__).parent
# The rows and the passes over them that take about 20 us, 200 us and 2 ms on an H100.
SIZES = {"20 us": (256, 1), "200 us": (8192, 2), "2 ms": (65536, 3)}
SPINS_US, DEVICE_SPINS_US = (20, 200, 2000), (5, 20, 200)
ITSELF = Solution("itself", "", HERE / "noise_inputs/itself.py", "ModelNew = Model")


def timing_of(result: Result) -> Timing:
    if result.timing is None:
        raise SystemExit(f"{result.status}: {result.findings}")
    return result.timing


def timed(runtime: Runtime, solution: Solution, problem: str = "passes", **constants: int) -> Timing:
    """Time a solution as under `strict`, without the checks that have no bearing on a time."""
    policy = dataclasses.replace(find_policy("strict"), trials=1, checks=())
    job = Job(
        load_problem(HERE / f"noise_inputs/{problem}.py"),
        solution,
        policy,
        Options("cuda", constants=constants),
    )
    # Each run gets new workers, because the differences between processes are part of the noise.
    with contextlib.closing(Judge(runtime)) as judge:
        return timing_of(judge.evaluate(job))


def time_against_itself(runtime: Runtime, size: str, runs: int) -> None:
    rows, passes = SIZES[size]
    timings = [timed(runtime, ITSELF, rows=rows, passes=passes) for _ in range(runs)]
    median_us = statistics.median(timing.reference.median_ms for timing in timings) * 1e3
    ties = sum(timing.verdict == "tie" for timing in timings)
    print(
        f"about {size} ({median_us:.1f} us): {ties} of {runs} tie; ratios",
        *(f"{ratio:.3f}" for ratio in sorted(timing.speedup for timing in timings)),
        flush=True,
    )


def time_spins(runtime: Runtime) -> None:
    spinner = load_solution(HERE / "noise_inputs/spin.py")
    empty_us, *spun_us = (
        timed(runtime, spinner, rows=1, passes=0, spin_us=us).solution.median_ms * 1e3
        for us in (0, *SPINS_US)
    )
    for wanted, measured in zip(SPINS_US, spun_us, strict=True):
        print(
            f"a spin of {wanted} us: {measured - empty_us:.1f} us, net of an empty kernel's {empty_us:.1f} us"
        )


def time_on_device(runtime: Runtime, factor: float, runs: int) -> None:
    """Time a kernel of 10 us against one that spins `factor` times as long."""
    longer = dataclasses.replace(ITSELF, source=f"class ModelNew(Model):\n    factor = {factor}")
    timings = [timed(runtime, longer, "sleep") for _ in range(runs)]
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


def compare_with_profiler(runtime: Runtime) -> None:
    spinner = load_solution(HERE / "noise_inputs/spin.py")
    for us in DEVICE_SPINS_US:
        timing = timed(runtime, spinner, rows=1, passes=0, spin_us=us)
        assert timing.device and timing.solution.device_ms
        measured_us, traced_us = timing.device.solution.median_ms * 1e3, timing.solution.device_ms * 1e3
        print(f"a spin of {us} us: {measured_us:.2f} us, and {traced_us:.2f} us by CUPTI", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--clock", choices=["call", "device"], default="call")
    arguments = parser.parse_args()
    with Runtime() as runtime:
        if arguments.clock == "device":
            compare_with_profiler(runtime)
            # The kernel's start is the same for both, so this makes it 5% longer.
            for factor in (1, 1.055):
                time_on_device(runtime, factor, arguments.runs)
            return
        for size in SIZES:
            time_against_itself(runtime, size, arguments.runs)
        time_spins(runtime)


if __name__ == "__main__":
    main()
