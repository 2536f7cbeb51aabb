"""Prints seeded draws on the GPU as JSON. draws.json is its output on an H200."""

import json

import torch

torch.manual_seed(0)
with torch.device("cuda"):
    DRAWS = {
        "normal": torch.randn(5),
        "large": torch.randn(3, 500_001),
        "uniform": torch.rand(1000),
        "half": torch.empty(300, dtype=torch.bfloat16).uniform_(-2, 3),
        "whole": torch.randint(-5, 32_000, (700,)),
        "transposed": torch.randn_like(torch.empty(40, 30).t()),
        "own": torch.empty(9).normal_(2, 3, generator=torch.Generator("cuda").manual_seed(2**40 + 7)),
    }
print(json.dumps({name: each.flatten()[:: each.numel() // 5 + 1].tolist() for name, each in DRAWS.items()}))
