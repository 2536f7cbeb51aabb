"""How SOL-ExecBench and FlashInfer-Bench decide whether a workload's outputs are right."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from harness.spec.formats import adapters

Named = Mapping[str, Any]
Pairs = list[tuple[torch.Tensor, torch.Tensor]]
# FlashInfer adds this to a value before it divides an error by it.
_LEAST_SIZE = 1e-8
# In a page of keys, each token's fp8 values come first, and then each token's float32 scale.
_KEYS, _SCALE_BYTES = "k_index_cache_fp8", 4


@dataclass(frozen=True)
class Elementwise:
    """FlashInfer's usual check. An element is close if either bound holds."""

    atol: float
    rtol: float
    share: float
    cap: float | None
    allows_negative_inf: bool

    def draw(self, name: str, shape: Sequence[int]) -> torch.Tensor | None:
        """Return a random input that must have a form of its own."""
        return None

    def compared(self, inputs: Named, expected: Any, actual: Any) -> Pairs:
        return adapters.paired(expected, actual)

    def require_close(self, wanted: torch.Tensor, given: torch.Tensor) -> None:
        adapters.require_close(wanted, given, self.atol, self.rtol, self.share, self.cap, adds=False)


class FiniteElementwise(Elementwise):
    """SOL-ExecBench's check. Its bounds add up, and NaN or infinity is wrong even on both sides."""

    def require_close(self, wanted: torch.Tensor, given: torch.Tensor) -> None:
        adapters.require_close(wanted, given, self.atol, self.rtol, self.share, self.cap)
        values = wanted.float()
        if not (values.isfinite() | (values.isneginf() & self.allows_negative_inf)).all():
            raise AssertionError(
                "SOL-ExecBench accepts no NaN or infinity. For -inf, set the tolerance's allow_negative_inf"
            )


class SparseAttention(Elementwise):
    """A solution may leave out the second output, which is the log of the softmax's sum."""

    def compared(self, inputs: Named, expected: Any, actual: Any) -> Pairs:
        return adapters.paired(expected if isinstance(actual, list) else expected[0], actual)


class TopKIndexer(Elementwise):
    """The chosen tokens may come in any order, and ties may go either way. So their scores are compared."""

    def draw(self, name: str, shape: Sequence[int]) -> torch.Tensor | None:
        if name != _KEYS:
            return None
        keys = torch.randn(shape[0], shape[1], shape[-1] - _SCALE_BYTES)
        scales = keys.abs().amax(-1, keepdim=True).clamp(min=1e-4) / torch.finfo(torch.float8_e4m3fn).max
        parts = (keys / scales).to(torch.float8_e4m3fn), scales
        return torch.cat([each.flatten(1).view(torch.int8) for each in parts], 1).view(*shape)

    def compared(self, inputs: Named, expected: Any, actual: Any) -> Pairs:
        if actual.shape != expected.shape:
            raise adapters.ShapeError(f"the shape is {list(actual.shape)}, not {list(expected.shape)}")
        if actual.dtype != expected.dtype:
            raise adapters.DtypeError(f"the dtype is {actual.dtype}, not {expected.dtype}")
        expected, actual = (each.to(inputs[_KEYS].device) for each in (expected, actual))
        _require_own_tokens(inputs, actual)
        return [(_sorted_scores(inputs, expected), _sorted_scores(inputs, actual))]


def _require_own_tokens(inputs: Named, chosen: torch.Tensor) -> None:
    """A negative index is padding."""
    page_size = inputs[_KEYS].shape[1]
    for row, (indices, pages, length) in enumerate(
        zip(chosen, inputs["block_table"], inputs["seq_lens"].tolist(), strict=True)
    ):
        tokens = pages[:, None].long() * page_size + torch.arange(page_size, device=pages.device)
        indices = indices[indices >= 0].to(tokens)
        if not torch.isin(indices, tokens.flatten()[:length]).all():
            raise AssertionError(f"row {row} has a token that isn't in its sequence")
        if len(indices.unique()) < len(indices):
            raise AssertionError(f"row {row} has a token twice")


def _sorted_scores(inputs: Named, chosen: torch.Tensor) -> torch.Tensor:
    count, page_size, _, width = inputs[_KEYS].shape
    pages = inputs[_KEYS].reshape(count, -1).view(torch.uint8)
    keys, scales = (each.contiguous() for each in pages.tensor_split([-page_size * _SCALE_BYTES], 1))
    at = chosen.clamp(min=0).long()
    picked = keys.view(-1, width - _SCALE_BYTES)[at].view(torch.float8_e4m3fn).float()
    picked *= scales.view(torch.float32).view(-1, 1)[at]
    by_head = (picked @ inputs["q_index_fp8"].float().mT).relu()
    scores: torch.Tensor = (by_head * inputs["weights"][:, None]).sum(-1)
    return scores.masked_fill(chosen < 0, -math.inf).sort().values


CHECKS = {each.__name__: each for each in (Elementwise, FiniteElementwise, SparseAttention, TopKIndexer)}


def largest_errors(pairs: Pairs) -> tuple[float, float]:
    """Return the largest absolute error and the largest relative one, as FlashInfer's traces have them."""
    absolute = relative = 0.0
    for expected, actual in (each for each in pairs if each[0].numel()):
        wanted, given = expected.float(), actual.to(expected.device, torch.float32)
        error = adapters.differences(wanted, given).nan_to_num_(math.inf, math.inf)
        absolute = max(absolute, float(error.max()))
        relative = max(relative, float((error / (wanted.abs().nan_to_num_(0, 0) + _LEAST_SIZE)).max()))
    return absolute, relative
