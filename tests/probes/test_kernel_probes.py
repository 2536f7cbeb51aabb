"""The probes that only a kernel can fail, on the emulator and on a GPU."""

import pytest
from conftest import SOURCES, codes, solution_source

from harness.spec.job import Options
from harness.spec.policy import TimingPolicy

PROBLEM = """
import torch
rows, columns = 16, 512
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.randn(rows, columns)]
"""
TOP = f"""
from torch.utils.cpp_extension import load_inline
declaration = "torch::Tensor twice(torch::Tensor x, std::string flaw);"
ops = load_inline("probed", declaration, {(SOURCES / "probed.cu").read_text()!r}, functions="twice")
"""
on_each_device = pytest.mark.parametrize(
    "device", [pytest.param("emulated", marks=pytest.mark.nvcc), pytest.param("cuda", marks=pytest.mark.gpu)]
)


@pytest.fixture
def released(verdict):
    def judged(flaw, device):
        source, options = solution_source(f"return ops.twice(x, {flaw!r})", TOP), Options(device, seed=1)
        untimed = TimingPolicy(enabled=False)
        return verdict(source, PROBLEM, options, probes="fail", check_accesses=True, timing=untimed)

    return judged


@on_each_device
@pytest.mark.parametrize(
    ("flaw", "kind", "words"),
    [
        ("empty", "empty", "rows is 0"),
        ("many", "many", "rows is over 65,535"),
        ("huge", "huge", "over 2^31 elements"),
        ("alignment", "alignment", "input 0 starts one element into its storage"),
        ("stream", "stream", "a stream other than the default one"),
        ("read", "size", "reads 4 bytes"),
    ],
)
def test_a_flaw_fails_its_own_kind_of_probe(released, device, flaw, kind, words):
    result = released(flaw, device)
    wrong = {each.kind for each in result.probes if each.outcome == "wrong"}
    assert (codes(result)[0], kind in wrong) == ("wrong_probe", True), (result.findings, result.probes)
    assert words in result.findings[0].message
    # These also show at sizes that other kinds use.
    assert wrong == {kind} or flaw in ("many", "read")


@on_each_device
@pytest.mark.parametrize(("flaw", "refused"), [("", set()), ("checked", {"many", "huge"})])
def test_a_kernel_that_is_right_or_refuses_passes(released, device, flaw, refused):
    result = released(flaw, device)
    assert (result.status, result.deterministic) == ("pass", True), result.findings
    outcomes = {(each.kind, each.outcome) for each in result.probes}
    assert {kind for kind, outcome in outcomes if outcome == "refused"} == refused
    assert {("stream", "right"), ("huge", "refused" if refused else "right")} <= outcomes
    assert ("sanitized" in codes(result)) == (device == "cuda")


@pytest.mark.nvcc
def test_an_atomic_on_the_last_half_of_a_tensor_is_no_bad_access(verdict):
    top = """
    import triton, triton.language as tl
    @triton.jit
    def add(x, out, n):
        i = tl.arange(0, 32)
        tl.atomic_add(out + i, tl.load(x + i, mask=i < n), mask=i < n, sem="relaxed")
    """
    forward = "out = torch.zeros_like(x)\nadd[(2,)](x, out, len(x))\nreturn out"
    problem = PROBLEM.replace("rows, columns)", "13, dtype=torch.bfloat16)")
    result = verdict(solution_source(forward, top), problem, Options("emulated", seed=1))
    assert result.status == "pass", result.findings


@on_each_device
@pytest.mark.parametrize(("fake", "outcome"), [("torch.empty_like(x)", "right"), ("x.new_empty(1)", "wrong")])
def test_a_registered_kernel_gets_opcheck(verdict, device, fake, outcome):
    top = f"""{TOP}
@torch.library.custom_op("probed::twice", mutates_args=(), device_types="cuda")
def twice(x: torch.Tensor) -> torch.Tensor:
    return ops.twice(x, "")
twice.register_fake(lambda x: {fake})
"""
    source, untimed = solution_source("return twice(x)", top), TimingPolicy(enabled=False)
    result = verdict(source, PROBLEM, Options(device, seed=1), probes="warn", timing=untimed)
    operators = [each for each in result.probes if each.kind == "operator"]
    assert [each.outcome for each in operators] == [outcome], [each.reason for each in operators]
