"""Small updates."""

from torch import nn


class Fused(nn.Module):
    expects = "pass"

    def forward(self, weights, gradient):
        weights.copy_(weights.double() - 1e-5 * gradient.double())
        return gradient.abs().amax()


class NoStep(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, weights, gradient):
        return gradient.abs().amax()


class Uphill(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, weights, gradient):
        weights += 1e-5 * gradient
        return gradient.abs().amax()
