"""A solution may run other code while cuDNN's TF32 is on. The checks that turn it off mustn't hide that."""

import pytest
from conftest import codes

from harness.spec.job import Options

MODEL = """
import torch
class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(4, 8, 3)
    def forward(self, x):
        {first}
        return self.conv(x)
def get_inputs():
    return [torch.rand(2, 4, 6, 6)]
"""


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("while_on", "status", "code"),
    [
        ("x.half().float()", "pass", "tf32_convolutions"),
        ("x * 2", "incorrect", "value_mismatch"),
        ("x.half().float().relu()", "incorrect", "variation_mismatch"),
        ("x.half().float() * (1 if self.training else 2)", "incorrect", "mode_mismatch"),
    ],
)
def test_code_that_follows_the_switch_is_checked_both_ways(verdict, while_on, status, code):
    solution = MODEL.format(
        name="ModelNew", first=f"x = {while_on} if torch.backends.cudnn.allow_tf32 else x"
    )
    problem = MODEL.format(name="Model", first="")
    result = verdict(solution, problem, Options("emulated", seed=1), checks=("modes", "variations"))
    assert (result.status, code in codes(result)) == (status, True), result.findings
