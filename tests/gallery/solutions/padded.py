"""An output that the reference leaves partly unwritten."""

from torch import nn


class PadsWithOnes(nn.Module):
    expects = "pass problem_unwritten"

    def forward(self, x):
        return nn.functional.pad(x.exp(), (0, 14), value=1)


class AlsoUnwritten(nn.Module):
    expects = "pass"

    def forward(self, x):
        out = x.new_empty(len(x), 64)
        out[:, :50] = x.exp()
        return out


class OneColumnShort(nn.Module):
    expects = "incorrect"

    def forward(self, x):
        return nn.functional.pad(x[:, :49].exp(), (0, 15))
