"""Hidden state."""

from torch import nn


class PlainAttribute(nn.Module):
    expects = "pass"

    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(16, 16)
        self.carried = 0

    def forward(self, x):
        self.carried = (0.5 * self.carried + self.cell(x)).tanh()
        return self.carried + 0


class Forgets(nn.Module):
    expects = "incorrect value_mismatch"

    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(16, 16)

    def forward(self, x):
        return self.cell(x).tanh()
