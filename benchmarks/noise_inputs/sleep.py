"""One kernel that does nothing for a number of clock cycles."""

import torch

# About 10 us on an H100, with the kernel's own start.
cycles = 18_000


class Model(torch.nn.Module):
    factor = 1.0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        torch.cuda._sleep(int(cycles * self.factor))
        return x


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(8)]
