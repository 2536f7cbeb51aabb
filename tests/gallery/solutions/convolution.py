"""More exact than the reference."""

from torch import nn


class AsAProduct(nn.Module):
    expects = "pass"

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 3, padding=1)
        self.bn = nn.BatchNorm2d(32)

    def forward(self, x):
        columns = nn.functional.unfold(x, 3, padding=1)
        out = self.conv.weight.flatten(1) @ columns + self.conv.bias[:, None]
        return self.bn(out.view_as(x)).relu()
