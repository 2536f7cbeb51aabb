"""The operators, and forms of operators, that torch has only for a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decompositions

_HALVES = (torch.float16, torch.bfloat16)


def _softmax(function: Callable[..., torch.Tensor], values: torch.Tensor, axis: int, widens: bool) -> Any:
    """A GPU computes halves as floats throughout, and the CPU rounds on the way."""
    result = function(values.float() if values.dtype in _HALVES else values, axis, False)
    return result if widens else result.to(values.dtype)


def _softmax_backward(function: Callable[..., torch.Tensor], *arguments: Any) -> Any:
    gradient, output, axis, input_dtype = arguments
    dtype = torch.float32 if output.dtype in _HALVES else output.dtype
    return function(gradient.to(dtype), output.to(dtype), axis, dtype).to(input_dtype)


def _product_with_dtype(
    product: Callable[..., torch.Tensor], *arguments: Any, out: torch.Tensor | None = None, **factors: float
) -> torch.Tensor:
    *tensors, dtype = arguments
    result = product(*(each.float() for each in tensors), **factors).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


def _lstm_cell(inputs: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor, *biases: Any) -> Any:
    gates = sum((each for each in biases if each is not None), inputs + hidden)
    write, forget, candidate, read = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(inputs: torch.Tensor, hidden: torch.Tensor, state: torch.Tensor, *biases: Any) -> Any:
    sides = (
        each if bias is None else each + bias
        for each, bias in zip((inputs, hidden), biases or (None, None), strict=True)
    )
    (reset, update, new), (own_reset, own_update, own_new) = (each.chunk(3, 1) for each in sides)
    new = (new + (reset + own_reset).sigmoid() * own_new).tanh()
    return torch.lerp(new, state, (update + own_update).sigmoid()), state.new_empty(
        len(state), 5 * state.shape[1]
    )


STAND_INS: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}.{overload}": functools.partial(_product_with_dtype, getattr(torch, name))
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    "aten::_fused_rms_norm_backward": decompositions._fused_rms_norm_backward,
    "aten::_use_cudnn_ctc_loss": lambda *_: False,
    "aten::_use_cudnn_ctc_loss.Tensor": lambda *_: False,
    "aten::_use_miopen_ctc_loss": lambda *_: False,
    "aten::_use_miopen_ctc_loss.Tensor": lambda *_: False,
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::record_stream": lambda *_: None,
    "aten::_softmax": functools.partial(_softmax, torch._softmax),
    "aten::_log_softmax": functools.partial(_softmax, torch._log_softmax),
    "aten::_softmax_backward_data": functools.partial(_softmax_backward, torch._softmax_backward_data),
    "aten::_log_softmax_backward_data": functools.partial(
        _softmax_backward, torch._log_softmax_backward_data
    ),
}
