"""A user's script, for `capture`. It trains for a step if it is given an argument."""

import sys
from collections import namedtuple
from dataclasses import dataclass

import torch
from torch import nn

GAIN = 1.5
Halves = namedtuple("Halves", "left right")


@dataclass
class Config:
    width: int = 256
    eps: float = 1e-5


class SlowNorm(nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), eps

    def forward(self, x):
        squares = sum(each.square().sum(-1, keepdim=True) for each in x.split(2, -1))
        return x * torch.rsqrt(squares / x.shape[-1] + self.eps) * self.weight


def blend(left, right, *, share=0.5):
    return left * share + right * GAIN


class Mixer(nn.Module):
    def __init__(self, config, kind=None):
        super().__init__()
        self.project = nn.Linear(config.width, 2 * config.width)

    def forward(self, x, scale=None, keep=None, **options):
        left, right = Halves(*self.project(x).chunk(2, -1))
        return blend(left, right, share=options["share"]) * keep[..., None]


class Counting(nn.Module):
    def forward(self, x, counter):
        return x + next(counter)


class Network(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embedding, self.mixer = nn.Embedding(50, config.width), Mixer(config, kind="plain")
        self.counting = Counting()
        self.norms = nn.ModuleList(SlowNorm(config.width, config.eps) for _ in range(2))

    def forward(self, tokens):
        x = self.norms[0](self.embedding(tokens))
        x = self.mixer(x, keep=tokens > 5, share=0.25)
        return self.norms[1](self.counting(x, iter([1])))


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = Network(Config()).train(bool(sys.argv[1:]))
    with torch.set_grad_enabled(model.training):
        # Each comes at least twice, so that one delay can't change the ranking.
        for length in (24, 24, 24, 7, 7):
            output = model(torch.randint(50, (4, length)))
    if model.training:
        output.sum().backward()
