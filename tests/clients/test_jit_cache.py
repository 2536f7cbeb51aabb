"""What compilers such as Triton cache lasts between verdicts, for the very same solution only."""

import secrets
from unittest import mock

import pytest
from conftest import DOUBLING, codes, solution_source

from harness.spec.job import Options

pytestmark = pytest.mark.slow

# It fails if it finds what an earlier run wrote.
REMEMBERING = """
import os, pathlib
import triton
mark = pathlib.Path.home() / ".triton/mark.json"
if mark.exists():
    raise ValueError(f"found {{mark.read_text() == str(mark)}}")
mark.parent.mkdir(exist_ok=True)
mark.write_text(str(mark))
# {}
"""
COUNTING = """
import os, triton, triton.language as tl
hits = []
triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)

@triton.jit
def twice(x, out, SIZE: tl.constexpr):
    tl.store(out + tl.arange(0, SIZE), 2 * tl.load(x + tl.arange(0, SIZE)))
# {}
"""


def test_only_the_same_solution_gets_its_files_back(verdict):
    same, other = (solution_source("return x + x", REMEMBERING.format(secrets.token_hex())) for _ in range(2))
    options = Options("emulated", seed=1)
    first, stranger, again = (verdict(each, options=options) for each in (same, other, same))
    assert (first.status, stranger.status) == ("pass", "pass")
    assert "found True" in again.findings[0].message


@pytest.mark.parametrize("device", ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_triton_compiles_a_kernel_once(verdict, device):
    forward = "twice[(1,)](x, out := torch.empty_like(x), len(x))\nassert not hits[0], 'cached'\nreturn out"
    source = solution_source(forward, COUNTING.format(secrets.token_hex()))
    first, again = (verdict(source, options=Options(device)) for _ in range(2))
    assert first.status == "pass", first.findings
    assert "AssertionError: cached" in again.findings[0].message


def test_a_compiled_reference_runs_from_its_cache(verdict, runtime):
    mark, cache = secrets.token_hex(), runtime.builds.cache
    for has_compiled in (True, False):
        with mock.patch.object(cache, "write", wraps=cache.write) as write:
            result = verdict(solution_source(), f"{DOUBLING}# {mark}", Options("cpu", against_compile=True))
        assert ("compile" in result.timing.against, codes(result)) == (True, ["no_custom_kernel"])
        # Its files are stored only if any of them is new.
        assert write.called == has_compiled
