"""Each token's cross-entropy over a large vocabulary. Padding has the target -100, and no loss."""

import torch
from torch import nn
from torch.nn import functional

tokens = 2048
vocabulary = 128256
padded_share = 0.0


class Model(nn.Module):
    def forward(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")


def get_inputs() -> list[torch.Tensor]:
    targets = torch.randint(vocabulary, (tokens,))
    return [torch.randn(tokens, vocabulary), targets.masked_fill(torch.rand(tokens) < padded_share, -100)]


def get_init_inputs() -> list[object]:
    return []
