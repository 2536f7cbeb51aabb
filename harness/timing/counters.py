"""Reads the hardware counters of a solution's kernels with Nsight Compute."""

import contextlib
import csv
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from harness.clients.worker import WorkerError
from harness.errors import HarnessError
from harness.results.schema import Counters, LaunchSize
from harness.targets.cuda import base_name
from harness.trials.pair import ModelPair
from harness.worker.protocol import ReadCounters, ToolReport

_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_METRICS = {
    "blocks": "launch__grid_size",
    "threads": "launch__block_size",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "dram": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "memory": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "compute": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "shared_accesses": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
}
# Each launch is replayed once for every few counters.
_MAX_LAUNCHES = 24


class NoCountersError(HarnessError):
    """Its message says why the counters couldn't be read."""


def read_counters(
    pair: ModelPair, launches: Sequence[LaunchSize], chosen: Sequence[LaunchSize]
) -> list[Counters | None]:
    """Return the counters of the `chosen` among a call's launches, which are in order."""
    job, program = pair.job, pair.runtime.toolchain.find_tool("ncu")
    if not program:
        raise NoCountersError("Nsight Compute's ncu isn't installed. It comes with the CUDA toolkit.")
    names = "|".join(re.escape(_function_name(each.name)) for each in chosen)
    flags = {
        "--metrics": ",".join([*_METRICS.values(), f"regex:{_STALL.pattern}"]),
        "--kernel-name": f"regex:^({names})$",
        "--launch-count": str(_MAX_LAUNCHES),
        "--profile-from-start": "off",
        # By default it would change the clocks of the whole GPU.
        "--clock-control": "none",
        "--print-units": "base",
        "--print-kernel-base": "function",
    }
    request = ReadCounters(
        program,
        job.problem,
        job.solution,
        pair.target,
        job.policy.precision,
        job.workloads[:1],
        modes=[pair.training],
        flags=["--csv", *(word for flag in flags.items() for word in flag)],
    )
    worker = pair.runtime.start_worker(job.problem, job.solution, job.policy, None, pair.progress)
    with contextlib.closing(worker):
        try:
            return counters_in(worker.ask(request), launches, chosen)
        except WorkerError as error:
            raise NoCountersError(f"Nsight Compute didn't finish. {error}") from None


def counters_in(
    report: ToolReport, launches: Sequence[LaunchSize], chosen: Sequence[LaunchSize]
) -> list[Counters | None]:
    """The two tools spell a template's arguments differently, so launches that look alike go by order."""
    measured = defaultdict(list)
    for name, values in _launches_in(report.log):
        measured[name, values[_METRICS["blocks"]], values[_METRICS["threads"]]].append(_counters(values))
    by_launch = {}
    for launch in launches:
        alike = measured[_function_name(launch.name), launch.blocks, launch.threads]
        by_launch[id(launch)] = alike.pop(0) if alike else None
    found = [by_launch[id(each)] for each in chosen]
    if not any(found):
        raise NoCountersError(_cause(report))
    return found


def _function_name(kernel: str) -> str:
    return base_name(kernel).rpartition("::")[2]


def _launches_in(log: str) -> list[tuple[str, dict[str, float]]]:
    """Return each launch's name and metrics. The table has a row for each metric, among lines of prose."""
    launches: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    with contextlib.suppress(csv.Error):
        for row in csv.DictReader((line for line in log.splitlines() if line.startswith('"')), restval=""):
            # A metric that this GPU lacks is "n/a".
            with contextlib.suppress(KeyError, ValueError):
                if math.isfinite(value := float(row["Metric Value"].replace(",", ""))):
                    launches[row["ID"], _function_name(row["Kernel Name"])][row["Metric Name"]] = value
    return [(name, values) for (_, name), values in launches.items() if values.keys() >= {*_METRICS.values()}]


def _counters(values: Mapping[str, float]) -> Counters:
    named = {name: values[metric] for name, metric in _METRICS.items()}
    stalls = {match[1]: value for metric, value in values.items() if (match := _STALL.fullmatch(metric))}
    # A warp that is issuing, or is ready to, isn't stalled.
    stall = max(
        stalls.keys() - {"selected", "not_selected"}, key=lambda each: (stalls[each], each), default=None
    )
    return Counters(
        occupancy=named["occupancy"] / 100,
        dram_throughput=named["dram"] / 100,
        memory_throughput=named["memory"] / 100,
        compute_throughput=named["compute"] / 100,
        bank_conflicts=min(1, named["conflicts"] / max(1, named["shared_accesses"])),
        stall=stall,
        stall_share=stalls[stall] / (sum(stalls.values()) or 1) if stall else 0,
    )


def _cause(report: ToolReport) -> str:
    text = f"{report.log}\n{report.output}"
    if "ERR_NVGPUCTRPERM" in text:
        return (
            "The driver lets only administrators read the GPU's counters, and a solution never runs as one."
            " Load it with NVreg_RestrictProfilingToAdminUsers=0 to allow that."
        )
    errors = re.findall(r"^==(?:ERROR|WARNING)== (.*)", text, re.MULTILINE)
    return f"Nsight Compute read nothing: {' '.join(errors[:2])[:300] or report.output.strip()[-300:]}"
