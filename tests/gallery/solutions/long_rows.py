"""Gradients in which a whole row's terms cancel."""

from torch import nn


class SubtractsMaximum(nn.Module):
    expects = "pass --backward"

    def forward(self, x):
        shifted = x - x.amax(1, keepdim=True)
        return shifted - shifted.exp().sum(1, keepdim=True).log()


class LastHasNoGradient(nn.Module):
    expects = "incorrect gradient_mismatch --backward"

    def forward(self, x):
        held = x.clone()
        held[-1, -1] = x[-1, -1].detach()
        return held.log_softmax(1)
