"""What `profile` says of a kernel: its occupancy, its counters, and the advice that follows from them."""

import contextlib
import ctypes
import dataclasses
import math
import subprocess

import pytest
from conftest import SOURCES, codes, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness.build.toolchain import Toolchain
from harness.report.profile import analysis_text
from harness.results.schema import KernelAnalysis, LaunchSize
from harness.spec.job import Options
from harness.targets.occupancy import Multiprocessors, occupancy
from harness.timing.advice import advise
from harness.timing.counters import NoCountersError, counters_in
from harness.worker.protocol import ToolReport

H100 = Multiprocessors(132, 2048, 32, 65536, 228 << 10, 1 << 10)
KERNEL = LaunchSize("void tiles::multiply<32>(float const*, float*)", 1.0, 4096, 256, 128, 0)
STALLED = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
METRICS = {
    "launch__grid_size": "4,096",
    "launch__block_size": "256",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "24",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "10",
    "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": "40",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "30",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "3,000",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": "4,000",
    STALLED.format("barrier"): "3",
    STALLED.format("not_selected"): "5",
    STALLED.format("wait"): "2",
    STALLED.format("gmma"): "n/a",
}


def ncu_log(*launches):
    rows = [("ID", "Kernel Name", "Metric Name", "Metric Value")]
    rows += [
        (number, "multiply", *metric)
        for number, changes in enumerate(launches)
        for metric in (METRICS | changes).items()
    ]
    return "==PROF== Connected\n" + "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)


def analysed(log, earlier=()):
    (counters,) = counters_in(ToolReport(log, True, ""), [*earlier, KERNEL], [KERNEL])
    analysis = KernelAnalysis(KERNEL, *occupancy(KERNEL, H100), counters)
    analysis.advice = advise(analysis)
    return analysis_text(analysis)


@pytest.fixture(scope="module")
def calculator(runtime, tmp_path_factory):
    library, toolchain = tmp_path_factory.mktemp("occupancy") / "occupancy.so", runtime.toolchain
    flags = ["-shared", "-fPIC", f"-I{toolchain.cuda_home}/include", "-o", library]
    subprocess.run([*toolchain.cxx.split(), *flags, SOURCES / "occupancy.cpp"], check=True)
    return ctypes.CDLL(str(library)).blocks_per_multiprocessor


@pytest.mark.nvcc
@given(threads=st.integers(1, 1024), registers=st.integers(8, 255), shared=st.integers(0, 227 << 10))
def test_occupancy_agrees_with_nvidias_calculator(calculator, threads, registers, shared):
    for shared_bytes in (shared, shared // 64):
        share, _ = occupancy(LaunchSize("k", 1, 10**6, threads, registers, shared_bytes), H100)
        assert share == calculator(threads, registers, shared_bytes) * math.ceil(threads / 32) / 64


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ((4096, 256, 128, 0), "128 registers a thread allow an occupancy of 25%"),
        ((4096, 128, 32, 100_000), "100,000 bytes of shared memory a block allow an occupancy of 12%"),
        ((120, 384, 168, 0), "168 registers"),
        ((33, 1024, 32, 0), "33 blocks fills 12%"),
        ((4096, 256, 32, 0), None),
    ],
)
def test_without_counters_the_advice_names_what_limits_occupancy(sizes, words):
    launch = LaunchSize("k", 1, *sizes)
    advice = advise(KernelAnalysis(launch, *occupancy(launch, H100)))
    assert [words in each for each in advice] == [True] * bool(words)


def test_counters_belong_to_their_own_launch_among_those_of_one_template():
    dram = {"gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "90"}
    sibling = dataclasses.replace(KERNEL, name=KERNEL.name.replace("32", "64"))
    text = analysed(ncu_log(dram | {"launch__grid_size": "9"}, dram, {}, dram), [sibling])
    for words in ("occupancy 24%, DRAM 10%", "128 registers a thread", "cause 75%", "For 30%", "a barrier"):
        assert words in text
    bound = analysed(ncu_log(dram))
    assert "bound by the GPU's memory" in bound
    assert "registers a thread" not in bound


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "only administrators"),
        ("==ERROR== Failed to initialize the profiler: LibraryNotLoaded", "LibraryNotLoaded"),
    ],
)
def test_a_refusal_is_explained(log, cause):
    with pytest.raises(NoCountersError, match=cause):
        analysed(log)


@given(st.data())
def test_a_damaged_log_gives_counters_or_a_reason(data):
    log = ncu_log({})
    start = data.draw(st.integers(0, len(log)))
    with contextlib.suppress(NoCountersError):
        assert "measured" in analysed(log[:start] + data.draw(st.text('",\n\r\0n-.19e')) + log[start + 3 :])


@pytest.mark.gpu
@pytest.mark.parametrize("has_ncu", [True, False])
def test_a_profile_names_a_small_grid_and_bank_conflicts(verdict, monkeypatch, has_ncu):
    if not has_ncu:
        monkeypatch.setattr(Toolchain, "find_tool", lambda *_: None)
    source = (SOURCES / "conflicts.cu").read_text()
    top = f"""
from torch.utils.cpp_extension import load_inline
ops = load_inline("conflicts", "torch::Tensor twice(torch::Tensor);", {source!r}, functions="twice")
"""
    options = Options("cuda", constants={"size": 1 << 16}, profile=True)
    result = verdict(solution_source("return ops.twice(x)", top), options=options)
    (analysis,) = result.profile.analyses
    launch = analysis.launch
    assert (launch.blocks, launch.threads, launch.shared_bytes) == (4, 128, 16384)
    assert "A grid of 4 blocks" in analysis.advice[0]
    assert ("no_counters" in codes(result)) == (analysis.counters is None)
    if has_ncu and not analysis.counters:
        pytest.skip(next(each.message for each in result.findings if each.code == "no_counters"))
    assert any("Bank conflicts" in each for each in analysis.advice) == has_ncu
