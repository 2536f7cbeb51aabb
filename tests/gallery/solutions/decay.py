"""Variations that leave a problem's domain."""

import torch
from torch import nn


class HalfState(nn.Module):
    expects = "pass"

    def forward(self, x, rate):
        state = torch.zeros_like(x[0]).half()
        for value, step in zip(x.half(), rate.half(), strict=True):
            state = torch.lerp(state, value, step)
        return state.bfloat16()
