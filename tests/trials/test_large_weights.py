"""Large weights are drawn on the GPU, and that changes no verdict."""

import pytest
from conftest import codes

from harness.spec.job import Options, Workload
from harness.spec.policy import TimingPolicy
from harness.spec.solution import solution_from_text
from harness.trials.weight_draws import WeightDraws

MODEL = """
import torch
from torch import nn
{top}
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, x):
        return {forward}
def get_inputs():
    return [torch.randn(4, 2048)]
"""
TWO = "self.a, self.b = (nn.Linear(2048, 2048, bias=False) for _ in range(2))"
BOTH = "torch.cat([self.a(x), self.b(x)], 1)"
FIRST_ON_HOST = """
from torch.utils.cpp_extension import load_inline
ops = load_inline("first", "float first(torch::Tensor w) { return *w.data_ptr<float>(); }", functions="first")
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("init", "forward", "top", "status"),
    [
        (f"{TWO}; self.seen = self.a.weight.is_cuda", f"{BOTH} * self.seen", "", "pass"),
        # The host draws these as it draws the reference's two.
        ("self.ab = nn.Linear(2048, 4096, bias=False)", "self.ab(x)", "", "pass"),
        (f"{TWO}; self.a.weight.detach().numpy()", BOTH, "", "pass"),
        (f"{TWO}; ops.first(self.a.weight)", BOTH, FIRST_ON_HOST, "pass"),
        # Nothing moves this attribute to the GPU.
        (
            f"{TWO}; self.w = self.b.weight.data.clone()",
            "torch.cat([self.a(x), x @ self.w.T], 1)",
            "",
            "runtime_error",
        ),
    ],
)
def test_a_constructor_gets_the_verdict_that_it_would_on_the_host(verdict, init, forward, top, status):
    problem = MODEL.format(name="Model", init=TWO, forward=BOTH, top="")
    solution = MODEL.format(name="ModelNew", init=init, forward=forward, top=top)
    result = verdict(solution, problem, Options("cuda", seed=1))
    assert result.status == status, result.findings


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("init", "forward"),
    [
        (f"{TWO}; self.seen = self.a.weight.is_cuda", f"{BOTH} * self.seen"),
        ("self.ab = nn.Linear(2048, 4096, bias=False)", "self.ab(x)"),
    ],
)
@pytest.mark.parametrize("main_width", [8, 2048])
def test_each_case_chooses_where_its_weights_are_drawn(verdict, write, init, forward, main_width):
    def model(name, init, forward):
        text = MODEL.format(name=name, init=init, forward=forward, top="").replace("4096", "2 * width")
        return text.replace("2048", "width").replace(
            "self.a.weight.is_cuda", "self.a.weight.is_cuda or width < 9"
        )

    write("p/problem.yaml", "cases: {wide: {width: 2304}}")
    problem = write("p/model.py", f"width = {main_width}\n{model('Model', TWO, BOTH)}").parent
    result = verdict(model("ModelNew", init, forward), problem, Options("cuda", seed=1), checks=("cases",))
    assert result.status == "pass", result.findings


@pytest.mark.gpu
def test_a_baseline_that_agrees_only_on_the_host_is_not_called_wrong(verdict):
    problem, solution = (
        MODEL.format(name=name, init=TWO, forward=BOTH, top="") for name in ("Model", "ModelNew")
    )
    fused = MODEL.format(
        name="ModelNew", init="self.ab = nn.Linear(2048, 4096, bias=False)", forward="self.ab(x)", top=""
    )
    result = verdict(solution, problem, Options("cuda", against={"fused": solution_from_text(fused)}))
    assert "fused" in result.timing.against
    assert "baseline_differs" not in codes(result)


RANDOM = "self.a, self.b = (nn.Parameter(torch.randn(2048, 2048)) for _ in range(2))"
TRANSPOSED = (
    "a, b = (nn.Linear(2048, 2048, bias=False).weight.data for _ in range(2));"
    " self.a, self.b = (nn.Parameter(each.T.contiguous()) for each in (a, b))"
)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("init", "forward", "status", "needs_host"),
    [
        ("self.ab = nn.Linear(2048, 4096, bias=False)", "self.ab(x)", "pass", True),
        (TRANSPOSED, "torch.cat([x @ self.a, x @ self.b], 1)", "pass", False),
        (RANDOM, "torch.cat([x @ self.a.T, x @ self.b.T], 1)", "pass", False),
        (RANDOM, "torch.cat([x @ self.a, x @ self.b], 1)", "incorrect", False),
    ],
    ids=["fused", "transposed", "loaded", "wrong"],
)
def test_only_draws_of_other_sizes_are_made_again_on_the_host(
    verdict, monkeypatch, device, init, forward, status, needs_host
):
    # The CPU stands in for a device.
    draws = WeightDraws(1, Workload("main", {}), on_device=True)
    monkeypatch.setattr("harness.trials.reference.WeightDraws", lambda *_: draws)
    problem = MODEL.format(name="Model", init=TWO, forward=BOTH, top="")
    solution = MODEL.format(name="ModelNew", init=init, forward=forward, top="")
    result = verdict(solution, problem, Options(device, seed=1), timing=TimingPolicy(enabled=False))
    assert (result.status, not draws.are_on_device(Workload("main", {}))) == (status, needs_host), (
        result.findings
    )
