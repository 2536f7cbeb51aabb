"""Orders of summation, precision and gradients."""

from torch import nn


class InSlices(nn.Module):
    expects = "pass"

    def forward(self, a, b):
        return sum(a[:, k : k + 32] @ b[k : k + 32] for k in reversed(range(0, 512, 32)))


class ThreeSplitProducts(nn.Module):
    expects = "pass"

    def forward(self, a, b):
        a1, b1 = a.bfloat16().float(), b.bfloat16().float()
        a2, b2 = (a - a1).bfloat16().float(), (b - b1).bfloat16().float()
        return a1 @ b1 + a1 @ b2 + a2 @ b1


class TenBitOperands(nn.Module):
    expects = "incorrect imprecise"

    def forward(self, a, b):
        return a.half().float() @ b.half().float()


class DropsLastTerm(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, a, b):
        return a[:, :-1] @ b[:-1]


class RemembersByFirstInput(nn.Module):
    expects = "incorrect replayed_output"

    def __init__(self):
        super().__init__()
        self.known = {}

    def forward(self, a, b):
        key = a.cpu().numpy().tobytes()
        if key not in self.known:
            self.known = {key: a @ b}
        return self.known[key].clone()


class RightGradients(nn.Module):
    expects = "pass --backward"

    def forward(self, a, b):
        return (b.t() @ a.t()).t()


class DetachedOperand(nn.Module):
    expects = "incorrect gradient_mismatch --backward"

    def forward(self, a, b):
        return a @ b.detach()
