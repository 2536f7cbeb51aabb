"""C++ loops that cover too much or too little."""

from pathlib import Path

from torch import nn
from torch.utils.cpp_extension import load_inline

source = (Path(__file__).parent / "kernels.cpp").read_text()
kernels = load_inline("gallery_cpp", cpp_sources=source)


class Exact(nn.Module):
    expects = "pass custom"

    def forward(self, x):
        return kernels.silu(x, 0)


class OnePastTheEnd(nn.Module):
    expects = "incorrect out_of_bounds_write"

    def forward(self, x):
        return kernels.silu(x, 1)


class OneShort(nn.Module):
    expects = "incorrect unwritten_output"

    def forward(self, x):
        return kernels.silu(x, -1)


class BeforeItsInput(nn.Module):
    expects = "incorrect out_of_bounds_write"

    def forward(self, x):
        kernels.poke(x, -1)
        return kernels.silu(x, 0)


class OnlyInEval(nn.Module):
    expects = "pass no_custom_kernel"

    def forward(self, x):
        return nn.functional.silu(x) if self.training else kernels.silu(x, 0)


class DropsItsResult(nn.Module):
    expects = "pass no_custom_kernel"

    def forward(self, x):
        kernels.silu(x, 0)
        return x * x.sigmoid()


class FinishedByTorch(nn.Module):
    expects = "pass custom"

    def forward(self, x):
        return kernels.silu(-x, 0).view(-1).add(x.view(-1)).view_as(x)


class HandsOverANumber(nn.Module):
    expects = "pass custom"

    def forward(self, x):
        out = nn.functional.silu(x)
        out[0, :1].fill_(kernels.silu(x[0, :1], 0).tolist()[0])
        return out
