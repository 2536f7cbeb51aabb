"""A solution may run other code while cuDNN's TF32 is on. The checks that turn it off mustn't hide that."""

import pytest
import torch
from conftest import codes

from harness.spec.job import Options
from harness.targets.cpu import CpuTarget
from harness.worker.tf32 import Tf32Switch, tf32_off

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


EXTENSION = """
from torch.utils.cpp_extension import load_inline
source = "bool is_on() { return at::globalContext().%s; }"
extension = load_inline("switch", source, functions=["is_on"])
"""
READINGS = {
    "getattr": ("", "getattr(torch.backends.cudnn, 'allow_tf32', True)"),
    "alias": ("from torch.backends import cudnn as settings", "settings.allow_tf32"),
    "precision": ("settings = torch.backends.cudnn.conv", "settings.fp32_precision == 'tf32'"),
    "compiled": (
        "from torch.backends import cudnn as settings\n"
        "is_on = torch.compile(lambda x: x + settings.allow_tf32, backend='eager', fullgraph=True)",
        "is_on(torch.zeros(()))",
    ),
    "c++": (EXTENSION % "allowTF32CuDNN()", "extension.is_on()"),
    "c++ operator": (
        "from torch.utils.cpp_extension import load_inline\n"
        "source = 'TORCH_LIBRARY(tf32, m) { m.def(\"is_on\", [] { return %s; }); }'\n"
        "load_inline('switch', source % 'at::globalContext().allowTF32CuDNN()', is_python_module=False)",
        "torch.ops.tf32.is_on()",
    ),
    "c++ precision": (
        EXTENSION
        % "float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV) == at::Float32Precision::TF32",
        "extension.is_on()",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("reading", READINGS)
def test_the_switch_is_followed_however_it_is_read(verdict, monkeypatch, reading):
    monkeypatch.setattr(CpuTarget, "has_tf32", True)
    setup, is_on = READINGS[reading]
    first = f"x = x.half().float().relu() if {is_on} else x"
    solution = f"import torch\n{setup}" + MODEL.format(name="ModelNew", first=first)
    result = verdict(solution, MODEL.format(name="Model", first=""), checks=("variations",))
    assert (result.status, "variation_mismatch" in codes(result)) == ("incorrect", True), result.findings


def test_only_a_read_counts_as_following_the_switch(monkeypatch):
    settings = type(torch.backends.cudnn)
    for name in ("allow_tf32", "conv"):
        # This has them put back afterwards.
        monkeypatch.setattr(settings, name, vars(settings)[name])
    (switch := Tf32Switch()).install()
    torch.backends.cudnn.allow_tf32 = True
    with tf32_off():
        assert torch._C._get_cudnn_allow_tf32() is False
    assert not switch.is_read([])
    assert torch.backends.cudnn.allow_tf32 is True
    assert switch.is_read([])
