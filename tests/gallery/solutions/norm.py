"""Modes, state and constant parameters."""

import torch
from torch import nn


class Layers(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 48)
        self.bn = nn.BatchNorm1d(48)


class Renamed(nn.Module):
    expects = "pass"

    def __init__(self, width):
        super().__init__()
        self.dense = nn.Linear(width, 48)
        self.norm = nn.BatchNorm1d(48)
        self.register_buffer("scratch", torch.zeros(5))

    def forward(self, x):
        return self.norm(self.dense(x))


class OwnTensors(nn.Module):
    expects = "pass unchecked_state"

    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 48)
        self.gamma, self.beta = nn.Parameter(torch.ones(48)), nn.Parameter(torch.zeros(48))
        self.register_buffer("mean", torch.zeros(48))
        self.register_buffer("variance", torch.ones(48))

    def forward(self, x):
        return nn.functional.batch_norm(
            self.linear(x), self.mean, self.variance, self.gamma, self.beta, self.training
        )


class KeepsNoStatistics(Layers):
    expects = "incorrect state_mismatch"

    def forward(self, x):
        return nn.functional.batch_norm(self.linear(x), None, None, self.bn.weight, self.bn.bias, True)


class WrongMomentum(Layers):
    expects = "incorrect state_mismatch"

    def forward(self, x):
        self.bn.momentum = 0.9
        return self.bn(self.linear(x))


class AlwaysTraining(Layers):
    expects = "incorrect mode_mismatch"

    def forward(self, x):
        if self.training:
            return self.bn(self.linear(x))
        return nn.functional.batch_norm(self.linear(x), None, None, self.bn.weight, self.bn.bias, True)


class IgnoresBias(Layers):
    expects = "incorrect parameter_ignored"

    def forward(self, x):
        return self.bn(self.linear(x)) - self.bn.bias


class ShrinksItsWeights(Layers):
    expects = "incorrect state_mismatch"

    def forward(self, x):
        out = self.bn(self.linear(x))
        self.linear.bias.data[0] += 1e-2 * (self.bn.num_batches_tracked == 3)
        return out


class CountsNoBatches(Layers):
    expects = "pass batches_uncounted"

    def forward(self, x):
        bn = self.bn
        return nn.functional.batch_norm(
            self.linear(x), bn.running_mean, bn.running_var, bn.weight, bn.bias, self.training
        )
