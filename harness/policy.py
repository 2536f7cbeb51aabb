"""The public names for policies."""

from harness.spec.policy import BuildPolicy, Check, Limits, Policy, Precision, TimingPolicy, load_policy

__all__ = ["BuildPolicy", "Check", "Limits", "Policy", "Precision", "TimingPolicy", "load_policy"]
