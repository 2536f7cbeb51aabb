"""Measures what a reference costs: the memory that its tensors take, and the work that its operators do."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from harness.spec.imports import project_imports
from harness.spec.problem import Problem, import_problem
from harness.targets.cuda_as_cpu import cuda_as_cpu
from harness.targets.operators import OperatorMode
from harness.worker.call import Work
from harness.worker.construction import cast_weights
from harness.worker.long_sums import is_long_sum
from harness.worker.poison import UNWRITTEN
from harness.worker.protocol import Cost, Footprint
from harness.worker.snapshot import shapes_of
from harness.worker.ties import FIRST_OF_EQUALS, INDICES_ONLY, WITH_VALUES

# On meta tensors these are unrolled step by step, which takes seconds. So does a long loop in Python.
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_MAX_OPERATIONS = 2000
# What it costs to index, load and store an element, in multiplications.
_OPERATIONS_PER_ELEMENT = 8
# These read as much of their first operand as they return.
_GATHERS = {"index", "index_select", "gather", "take", "embedding", "_unsafe_index"}
# These write as much of it as their largest other operand holds.
_SCATTERS = {"index_put_", "_index_put_impl_", "index_copy_", "index_add_", "scatter_", "scatter_add_"}


def _sizes(values: Iterable[Any]) -> list[int]:
    return [each.numel() * each.itemsize for each in pytree.tree_leaves(values) if torch.is_tensor(each)]


def _address(tensor: torch.Tensor) -> int:
    return (
        int(tensor.untyped_storage().data_ptr()) if type(tensor) in (torch.Tensor, torch.nn.Parameter) else 0
    )


class _StopEarly(BaseException):
    pass


class _LargestTensor(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.bytes, self._operations = 0, itertools.count()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _RECURRENT or next(self._operations) > _MAX_OPERATIONS:
            raise _StopEarly
        result = function(*args, **(kwargs or {}))
        self.bytes = max([self.bytes, *_sizes([result])])
        return result


class _OneRecurrentStep(TorchFunctionMode):
    """Runs only a recurrent layer's first step, and counts the multiplications of the others."""

    def __init__(self) -> None:
        super().__init__()
        self.skipped_products = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The form for packed sequences has its weights in the fourth place.
        if getattr(function, "__name__", "") not in _RECURRENT or kwargs or not isinstance(args[3], bool):
            return function(*args, **(kwargs or {}))
        sequence, weights, time = args[0], args[2], int(args[-1])
        first, *state = function(sequence.narrow(time, 0, 1), *args[1:])
        skipped_vectors = (sequence.size(time) - 1) * sequence.size(1 - time)
        self.skipped_products += skipped_vectors * sum(each.numel() for each in weights)
        return first.new_empty(*sequence.shape[:2], first.size(2)), *state


def warm_up() -> None:
    """Run a few operations on meta tensors, because the first ones import much of torch's compiler."""
    square = torch.randn(2, 2, device="meta")
    torch.addmm(square, square, square).relu()


def measure(problem: Problem, constants: Mapping[str, Any]) -> Footprint:
    """Run the reference on meta tensors, which take no memory."""
    largest = _LargestTensor()
    project_imports.forget()
    with torch.device("meta"), torch.no_grad():
        names = vars(import_problem(problem, constants))
        inputs = names["get_inputs"]()
        cast_weights(model := names["Model"](*names.get("get_init_inputs", list)()), problem)
        with contextlib.suppress(_StopEarly), largest:
            model(*inputs)
    weights = [*model.parameters(), *model.buffers()]
    return Footprint(sum(_sizes(inputs)), sum(_sizes(weights)), largest.bytes)


def measure_cost(problem: Problem, constants: Mapping[str, Any]) -> Cost:
    project_imports.forget()
    with torch.device("meta"), cuda_as_cpu("meta"), torch.no_grad():
        names = vars(import_problem(problem, constants))
        inputs = names["get_inputs"]()
        cast_weights(model := names["Model"](*names.get("get_init_inputs", list)()), problem)
        with _OneRecurrentStep() as recurrent, WorkRecorder(()) as recorder:
            output = model(*inputs)
    given = [each for each in pytree.tree_leaves([inputs, *model.parameters()]) if torch.is_tensor(each)]
    elements = recorder.elements + sum(each.numel() for each in given)
    products = (recorder.work().flops or 0) // 2 + recurrent.skipped_products
    return Cost(products + _OPERATIONS_PER_ELEMENT * elements, shapes_of(output))


class WorkRecorder(OperatorMode):
    """Notes what a call's operators do. FLOPs are those of products, convolutions and attention."""

    def __init__(self, given: Iterable[torch.Tensor]) -> None:
        """`given` are the call's inputs and parameters."""
        from torch.utils.flop_counter import flop_registry

        super().__init__()
        self._untouched = {_address(each): each.nbytes for each in given if each.layout == torch.strided}
        self._flops, self._formulas = 0, flop_registry
        # How many its operators have made.
        self.elements = 0
        self._names: set[str] = set()
        self._dtypes: set[str] = set()
        self._has_unsorted_topk = self._has_long_sum = self._finds_extreme_of_input = False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        if formula := self._formulas.get(function.overloadpacket):
            self._flops += int(formula(*args, **(kwargs or {}), out_val=result))
        if not function.is_view:
            self.elements += sum(each.numel() for each in pytree.tree_leaves(result) if torch.is_tensor(each))
            self._touch(
                name, [each for each in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(each)], result
            )
        self._has_long_sum |= is_long_sum(name, args, result)
        if name == "topk":
            self._has_unsorted_topk |= False in args[4:]
        if name in INDICES_ONLY or (name in FIRST_OF_EQUALS and isinstance(result, tuple)):
            self._finds_extreme_of_input |= _address(args[0]) in self._untouched
        if not torch.is_tensor(result) or result.numel():
            self._names.add(name)
        # Passing fp8 values on, as a transposition does, rounds nothing.
        if torch.is_tensor(result) and (
            result.itemsize > 1 or all(each.dtype != result.dtype for each in args if torch.is_tensor(each))
        ):
            self._dtypes.add(str(result.dtype))
        return result

    def _touch(self, name: str, operands: list[torch.Tensor], result: Any) -> None:
        sizes = _sizes(operands)
        if name in _GATHERS | _SCATTERS:
            sizes[0] = max(_sizes([result]) if name in _GATHERS else sizes[1:], default=0)
        for operand, size in zip(operands, sizes, strict=True):
            if operand.layout == torch.strided and (address := _address(operand)) in self._untouched:
                self._untouched[address] = max(0, self._untouched[address] - size)

    def work(self) -> Work:
        return Work(
            flops=self._flops or None,
            uses_cudnn=bool(self._names & {"convolution", "_convolution", "_cudnn_rnn"}),
            dtypes=tuple(sorted(self._dtypes)),
            ranks_values=bool(self._names & {*WITH_VALUES, *INDICES_ONLY}),
            has_unsorted_topk=self._has_unsorted_topk,
            finds_extreme_of_input=self._finds_extreme_of_input,
            leaves_memory_unwritten=bool(self._names & UNWRITTEN),
            has_long_sum=self._has_long_sum,
            untouched_bytes=sum(self._untouched.values()),
        )
