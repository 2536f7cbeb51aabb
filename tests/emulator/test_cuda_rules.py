"""The emulator and a GPU give one verdict on code that leans on CUDA's rules."""

import shutil

import pytest
from conftest import DOUBLING, SOURCES, codes, solution_source

from harness.spec.job import Options

DEVICES = [pytest.param("emulated", marks=pytest.mark.nvcc), pytest.param("cuda", marks=pytest.mark.gpu)]
SQUARE = DOUBLING.replace("randn(size)", "randn(16, 16)")
RULES = """
from pathlib import Path
from torch.utils.cpp_extension import load_inline
source = (Path(__file__).parent / "runtime_rules.cu").read_text()
ops = load_inline("rules", "", source, extra_ldflags=["-lcublas"])
"""
TUNED = """
import triton, triton.language as tl

@triton.autotune([triton.Config({{"BLOCK": size}}) for size in {sizes}], key=[], prune_configs_by={pruning})
@triton.jit
def twice(x, out, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)

class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + x

    @staticmethod
    def backward(ctx, gradient):
        return run(gradient.contiguous())

def run(x):
    out = torch.zeros_like(x)
    twice[(1,)](x, out, len(x))
    return out
"""
COVERING = """{
    "early_config_prune": lambda all, given, **_: [each for each in all if each.kwargs["BLOCK"] >= given["n"]]
}"""
WIDE_LOADS = """
from torch.utils.cpp_extension import load_inline
source = '''
__global__ void twice(const float2* x, float2* out) {
  const float2 pair = x[threadIdx.x];
  out[threadIdx.x] = {2 * pair.x, 2 * pair.y};
}
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  twice<<<1, 32>>>((float2*)x.data_ptr(), (float2*)out.data_ptr());
  return out;
}'''
ops = load_inline("wide", "torch::Tensor run(torch::Tensor);", source, functions="run")
"""


@pytest.mark.xdist_group("rules")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "variant", "is_right"),
    [
        *(("allocated", how, how == 0) for how in range(4)),
        ("strided", 20, True),
        ("strided", 17, False),
        ("aligned", 256, True),
        ("by_rows", 128, True),
        ("by_rows", 32, False),
        *(("product", how, how not in (1, 4)) for how in range(5)),
    ],
)
def test_a_rule_of_the_runtime(verdict, tmp_path, function, variant, is_right, device):
    shutil.copy(SOURCES / "runtime_rules.cu", tmp_path)
    source = solution_source(f"return ops.{function}(x, {variant})", RULES)
    result = verdict(source, SQUARE, Options(device, seed=1), checks=("memory",))
    assert result.status in (["pass"] if is_right else ["incorrect", "runtime_error"]), result.findings


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("start", "is_right"), [(1, False), (2, True)])
def test_a_sliced_input_keeps_its_offset(verdict, start, is_right, device):
    problem = DOUBLING.replace("randn(size)", f"randn(size + {start})[{start}:]")
    result = verdict(solution_source("return ops.run(x)", WIDE_LOADS), problem, Options(device))
    assert result.status in (["pass"] if is_right else ["incorrect", "runtime_error"]), result.findings


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("call", "sizes", "pruning", "status"),
    [
        ("run", (64, 32), None, "incorrect"),
        ("Twice.apply", (64, 32), None, "incorrect"),
        ("run", (64, 32, 128), COVERING, "pass"),
        ("run", (8, 64), None, "pass"),
    ],
    ids=["one wrong", "backward", "pruned", "refused"],
)
def test_every_configuration_that_could_win_is_checked(verdict, call, sizes, pruning, status, device):
    source = solution_source(f"return {call}(x)", TUNED.format(sizes=sizes, pruning=pruning))
    result = verdict(source, options=Options(device, backward=call != "run"))
    assert result.status == status, result.findings
    # On a GPU the wrong one may win, and fail at once.
    assert status == "pass" or device == "cuda" or "twice with BLOCK=32" in result.findings[0].message


@pytest.mark.parametrize("device", DEVICES)
def test_a_policy_can_settle_for_the_winner_where_there_is_one(verdict, device):
    fixed = "\ntwice.do_bench = lambda call, quantiles, costs=iter((1, 2)): [next(costs)] * 3"
    source = solution_source("return run(x)", TUNED.format(sizes=(64, 32), pruning=None) + fixed)
    statuses = [verdict(source, options=Options(device), autotune=each).status for each in ("all", "winner")]
    assert statuses == ["incorrect", "pass" if device == "cuda" else "incorrect"]


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("top", "body", "found"),
    [
        ("def unused():\n    import cutlass.cute", "return run(x) * 2", "value_mismatch"),
        ("import tilelang", "return run(x) * 2", "value_mismatch"),
        ("import tilelang", "return run(x)", "emulated"),
        ("import tilelang", "return torch.zeros_like(x)", "not_emulated"),
        ("import tilelang", "run(x)\ntilelang.launch()", "not_emulated"),
    ],
)
def test_another_language_matters_only_if_it_is_used(verdict, write, top, body, found):
    write("tilelang.py", "def launch():\n    raise OSError('no device')")
    source = solution_source(body, f"{top}\n{TUNED.format(sizes=(64,), pruning=None)}")
    assert codes(verdict(source, options=Options("emulated")))[0] == found
