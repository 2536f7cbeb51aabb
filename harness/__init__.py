"""Builds, checks and times custom PyTorch kernels against a reference."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.evaluator import Evaluator, evaluate
    from harness.result import Result
    from harness.rewards import reward
    from harness.userfile import UsageError

__version__ = "0.1.0"
__all__ = ["Evaluator", "Result", "UsageError", "evaluate", "reward"]

_HOMES = {
    "Evaluator": "evaluator",
    "evaluate": "evaluator",
    "Result": "result",
    "reward": "rewards",
    "UsageError": "userfile",
}


def __getattr__(name: str) -> Any:
    """On first use, so that importing one module of the package doesn't import them all."""
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(importlib.import_module(f"harness.{_HOMES[name]}"), name)
