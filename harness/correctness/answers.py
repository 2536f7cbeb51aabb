"""An answer is all that one call of a model leaves behind. Each of its tensors has a path."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from harness.results.codes import Code

Answer = Mapping[str, torch.Tensor]
# How paths start, as in `output[1]`, `input 0`, `state bn.running_mean` and `gradient of input 0`.
OUTPUT, INPUT, STATE, GRADIENT = "output", "input ", "state ", "gradient of "


@dataclass(frozen=True)
class Mismatch:
    code: Code
    path: str
    message: str
    # The error, as a share of the tensor's size.
    relative: float = math.inf
    # The advice that the message ends with.
    remedy: str = ""


def missing(path: str) -> Mismatch:
    return Mismatch(Code.VALUE_MISMATCH, path, f"The solution's {path} is missing, or has another shape.")
