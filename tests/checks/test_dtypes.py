"""Every check takes every dtype, and an input arrives as the problem laid it out."""

import dataclasses

import pytest
import torch
from conftest import BRIEF, DOUBLING, codes, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness.spec.job import Options
from harness.spec.policy import Policy
from harness.worker.tensors import misalignment, with_layout_of

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float64",
    "complex32",
    "complex64",
    "complex128",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
]
# The model moves elements as bytes, which torch can do for any type. It also writes an input.
TYPED = """
import torch
dtype = torch.{dtype}

def as_bytes(x):
    return x.view(torch.uint8)

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", draw()[0].clone())

    def forward(self, x, y, out):
        as_bytes(out).copy_(as_bytes(y))
        as_bytes(self.last).copy_(as_bytes(x)[0])
        return as_bytes(x).flip(0).view(dtype)

def draw():
    values = torch.rand(8, 64) * 6
    if dtype == torch.float4_e2m1fn_x2:
        return (values * 40).to(torch.uint8).view(dtype)
    return (values > 3) if dtype == torch.bool else values.to(dtype)

def get_inputs():
    return [draw(), draw(), draw()]

def get_init_inputs():
    return []
"""
WRONG = """
class ModelNew(Model):
    def forward(self, x, y, out):
        answer = super().forward(x, y, out)
        as_bytes(answer)[-1] = as_bytes(answer)[0]
        return answer
"""


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_check_takes_a_dtype(verdict, dtype, device):
    problem, options = TYPED.format(dtype=dtype), Options(device, seed=1)
    backward = dataclasses.replace(options, backward=True)
    right = verdict("ModelNew = Model", problem, backward, checks=Policy().checks)
    unchecked = {"check_skipped", "memory_unchecked", "unchecked_state", "problem_zeros_pass"} & set(
        codes(right)
    )
    assert (right.status, unchecked) == ("pass", set()), right.findings
    untimed = dataclasses.replace(BRIEF.timing, enabled=False)
    for comparison in ("scaled", "allclose"):
        wrong = verdict(WRONG, problem, options, checks=("memory",), comparison=comparison, timing=untimed)
        assert (wrong.status, codes(wrong)[0]) == ("incorrect", "value_mismatch"), wrong.findings


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "incorrect")])
def test_a_gradient_goes_through_an_fp8_output(verdict, factor, status, device):
    problem = DOUBLING.replace("x * 2", "x.to(torch.float8_e4m3fn)")
    body = f"return (x + {factor - 1} * (x - x.detach())).to(torch.float8_e4m3fn)"
    result = verdict(solution_source(body), problem, Options(device, backward=True), checks=Policy().checks)
    assert result.status == status, result.findings


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "backward"), [("fp32", False), ("bf16", True)])
def test_every_call_gets_the_offset_and_the_strides(verdict, precision, backward, device):
    problem = DOUBLING.replace("randn(size)", "randn(8, 2 * size)[:, 3 : size + 3]")
    body = "assert (x.data_ptr() % 64, x.stride()) == (3 * x.itemsize, (128, 1))\nreturn x + x"
    options = Options(device, backward=backward)
    result = verdict(solution_source(body), problem, options, checks=Policy().checks, precision=precision)
    assert (result.status, "unstable" in codes(result)) == ("pass", False), result.findings


@given(st.integers(0, 300), st.integers(1, 3), st.permutations([0, 1, 2]))
def test_values_take_any_layout_and_stay_themselves(start, step, order):
    original = torch.zeros(start + 24 * step)[start::step].view(2, 3, 4).permute(order)
    values = torch.arange(24.0).view(original.shape)
    moved = with_layout_of(original, values)
    assert (moved.stride(), misalignment(moved)) == (original.stride(), 4 * start % 512)
    assert torch.equal(moved, values)
