"""Times a short call on an idle machine, and while every building core has a build. Needs a GPU."""

import argparse
import contextlib
import dataclasses
import secrets
import statistics
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from noise import ITSELF, timing_of
from stock import use_empty_cache

from harness.calm import Calm
from harness.options import Options
from harness.policy import Policy
from harness.problem import load_problem
from harness.solution import load_solution
from harness.stations.job import Job
from harness.stations.machine import Machine

INPUTS = Path(__file__).parent / "noise_inputs"


def build_until(machine: Machine, over: threading.Event) -> None:
    spinner = load_solution(INPUTS / "spin.py")
    while not over.is_set():
        # A flag of its own keeps each out of the cache.
        flag = f'extra_cuda_cflags=["-DUNIQUE_{secrets.token_hex(8).upper()}"], cuda_sources='
        unbuilt = dataclasses.replace(spinner, source=spinner.source.replace("cuda_sources=", flag))
        result = machine.compile(unbuilt, None, Policy(), ahead=True)
        if result.build.path != "slim":
            raise SystemExit(f"{result.status}: {result.findings}")


@contextlib.contextmanager
def building(machine: Machine) -> Iterator[None]:
    over = threading.Event()
    with ThreadPoolExecutor(machine.builders) as pool:
        builders = [pool.submit(build_until, machine, over) for _ in range(machine.builders)]
        try:
            yield
        finally:
            over.set()
    for builder in builders:
        builder.result()


def call_us(machine: Machine) -> float:
    problem, options = load_problem(INPUTS / "passes.py"), Options(constants={"passes": 8})
    result = machine.judge(Job(problem, ITSELF, Policy(trials=1, checks=()), options))
    return timing_of(result).reference.median_ms * 1e3


def report(label: str, machine: Machine, runs: int) -> None:
    times = sorted(call_us(machine) for _ in range(runs))
    print(f"{label}: {statistics.median(times):.0f} us;", *(f"{us:.0f}" for us in times), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as cache:
        use_empty_cache(Path(cache))
        with contextlib.closing(Machine()) as machine:
            machine.warm_up(print)
            report("idle", machine, runs)
            with building(machine):
                report(f"beside {machine.builders} builds", machine, runs)
                # The builds of a process that calls for calm itself don't stand still.
                (calm := Calm()).begin()
                report("beside builds that don't stand still", machine, runs)
                calm.end()


if __name__ == "__main__":
    main()
