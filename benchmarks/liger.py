"""Judges ten of Liger-Kernel's operators under `release`, forward and backward, as their maintainer would."""

import argparse
import importlib
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from harness import Evaluator

# The reference, the operator's module and class, its further arguments, the examples, and the limits.
Operator = tuple[Callable[..., Any], str, tuple[Any, ...], list[torch.Tensor], dict[str, Any]]


def operators() -> dict[str, Operator]:
    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, requires_grad=True)

    x, other, weight, bias = draw(24, 512), draw(24, 512), draw(512), draw(512)
    both, first = {"overwrites": [0, 1]}, {"overwrites": [0]}
    return {
        "swiglu": (lambda a, b: functional.silu(a) * b, "swiglu.LigerSiLUMulFunction", (), [x, other], both),
        "geglu": (
            lambda a, b: functional.gelu(a, approximate="tanh") * b,
            "geglu.LigerGELUMulFunction",
            (),
            [x, other],
            both,
        ),
        "relu_squared": (lambda a: a.relu().square(), "relu_squared.LigerReLUSquaredFunction", (), [x], {}),
        "softmax": (lambda a: a.softmax(-1), "softmax.LigerSoftmaxFunction", (), [x], {}),
        "rms_norm": (
            lambda a, w: functional.rms_norm(a, w.shape, w, 1e-6),
            "rms_norm.LigerRMSNormFunction",
            (1e-6, 0.0, "llama", False),
            [x, weight],
            {},
        ),
        "layer_norm": (
            lambda a, w, b: functional.layer_norm(a, w.shape, w, b, 1e-6),
            "layer_norm.LigerLayerNormFunction",
            (1e-6,),
            [x, weight, bias],
            {},
        ),
        "group_norm": (
            lambda a, w, b: functional.group_norm(a, 4, w, b, 1e-6),
            "group_norm.LigerGroupNormFunction",
            (16, 4, 1e-6),
            [draw(6, 16, 128), draw(16), draw(16)],
            {"fixed": [16]},
        ),
        "dyt": (
            lambda a, alpha, w, b: w * torch.tanh(alpha * a) + b,
            "dyt.LigerDyTFunction",
            (),
            [x, draw(1), weight, bias],
            {},
        ),
        "cross_entropy": (
            lambda logits, labels: functional.cross_entropy(logits, labels),
            "cross_entropy.LigerCrossEntropyFunction",
            (None,),
            [x, torch.randint(512, (24,))],
            first,
        ),
        "kl_div": (
            lambda a, b: functional.kl_div(a, b, reduction="batchmean"),
            "kl_div.LigerKLDivLossFunction",
            (),
            [x, torch.randn(24, 512).softmax(-1)],
            {},
        ),
    }


def solution_of(name: str, further: tuple[Any, ...]) -> Callable[..., Any]:
    module, kind = name.split(".")
    function = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), kind)

    def solution(*tensors: torch.Tensor) -> Any:
        output = function.apply(*tensors, *further)
        return output[0] if isinstance(output, tuple) else output

    return solution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    sys.path.append(str(arguments.checkout.absolute() / "src"))
    torch.manual_seed(0)
    with Evaluator("release", arguments.device) as evaluator:
        for name, (reference, function, further, examples, limits) in operators().items():
            if name in (arguments.names or [name]):
                solution = solution_of(function, further)
                result = evaluator.evaluate_function(
                    reference, solution, examples, limits=limits, timed=False
                )
                print(name, result.status, dict(Counter(each.outcome for each in result.probes)), flush=True)
                for finding in (
                    each for each in result.findings if each.severity != "note" or not result.probes
                ):
                    print(f"  {finding.code}: {finding.message[:500]!r}", flush=True)


if __name__ == "__main__":
    main()
