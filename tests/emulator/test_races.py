"""The emulator orders accesses by what really synchronises them."""

import shutil

import pytest
from conftest import DOUBLING, SOURCES, codes, solution_source

from harness.spec.job import Options

pytestmark = [pytest.mark.nvcc, pytest.mark.xdist_group("signals")]

SOURCE = SOURCES / "signals.cu"
TOTAL = DOUBLING.replace("x * 2", "x.sum().reshape(1)").replace("randn(size)", "rand(512)")
SIGNALS = """
from pathlib import Path
from torch.utils.cpp_extension import load_inline
ops = load_inline("signals", "", (Path(__file__).parent / "signals.cu").read_text())
"""
TRITON_LOCK = """
import triton, triton.language as tl

@triton.jit
def add(x, out, lock, LOCKS: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64)))
    while tl.atomic_cas(lock, 0, LOCKS) == 1:
        pass
    tl.store(out, tl.load(out) + part)
    if LOCKS:
        tl.atomic_xchg(lock, 0)
"""


@pytest.fixture
def total(verdict, tmp_path):
    def judged(kernel, variant, device="emulated"):
        shutil.copy(SOURCE, tmp_path)
        source = solution_source(f"return ops.total(x, {kernel!r}, {variant})", SIGNALS)
        return verdict(source, TOTAL, Options(device, seed=1))

    return judged


@pytest.mark.parametrize("device", ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("kernel", "variant"),
    [
        *(("last_block", fence) for fence in (2, 3)),
        *(("locked", unlock) for unlock in (0, 1, 3)),
        *(
            (kernel, 0)
            for kernel in ("two_levels", "shared_lock", "in_turn", "scratch", "bytes", "early_return")
        ),
    ],
)
def test_a_right_kernel_passes_with_no_word_of_a_race(total, kernel, variant, device):
    result = total(kernel, variant, device)
    assert (result.status, "race" in codes(result)) == ("pass", False), result.findings


@pytest.mark.parametrize(
    ("kernel", "variant", "mark", "advice"),
    [
        *(("last_block", fence, "gathering", "__threadfence()") for fence in (0, 1, 4)),
        ("locked", 2, "guarded", "atomic"),
        ("unguarded", 0, "lost plain", "Use an atomic."),
        ("unguarded", 1, "lost volatile", "Use an atomic."),
        ("unguarded", 2, "lost plain", "Use an atomic."),
        *((kernel, 1, "scratch", "its own part") for kernel in ("scratch", "bytes", "volatile")),
        ("reads_ahead", 0, "overwriting", "nothing orders"),
    ],
)
def test_a_race_between_blocks_fails_though_the_answer_is_right(total, kernel, variant, mark, advice):
    result = total(kernel, variant)
    first = result.findings[0]
    assert (result.status, first.code, advice in first.message) == ("incorrect", "race", True), (
        result.findings
    )
    assert SOURCE.read_text().split("\n")[first.line - 1].endswith(f"// {mark}")


def test_an_overrun_is_named_and_not_the_race_that_it_causes(total):
    assert codes(total("overrun", 0)) == ["bad_access", "emulated"]


@pytest.mark.parametrize(("locks", "status"), [(1, "pass"), (0, "incorrect")])
def test_a_lock_in_triton(verdict, locks, status):
    body = f"out = x.new_zeros(1)\nadd[(8,)](x, out, out.int(), {locks})\nreturn out"
    result = verdict(solution_source(body, TRITON_LOCK), TOTAL, Options("emulated"))
    assert result.status == status, result.findings
