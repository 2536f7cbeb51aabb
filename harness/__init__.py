"""Builds, checks and times custom PyTorch kernels against a reference."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.errors import HarnessError, UsageError
    from harness.evaluator import Evaluator, evaluate, evaluate_function
    from harness.results.schema import Result
    from harness.results.scores import reward
    from harness.swap.applying import apply

__version__ = "0.1.0"
__all__ = [
    "Evaluator",
    "HarnessError",
    "Result",
    "UsageError",
    "apply",
    "evaluate",
    "evaluate_function",
    "reward",
]

_MODULE_OF = {
    "Evaluator": "evaluator",
    "evaluate": "evaluator",
    "evaluate_function": "evaluator",
    "HarnessError": "errors",
    "UsageError": "errors",
    "Result": "results.schema",
    "apply": "swap.applying",
    "reward": "results.scores",
}
_PUBLIC_MODULES = ("compat", "policy", "problem", "result", "solution", "testing")


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing one module doesn't import them all."""
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"harness.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(importlib.import_module(f"harness.{_MODULE_OF[name]}"), name)
