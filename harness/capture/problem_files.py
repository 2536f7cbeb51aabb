"""Writes the model.py and problem.yaml for the calls of one kind."""

import inspect
import keyword
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from torch.utils import _pytree as pytree

from harness.capture import drawing
from harness.capture.calls import SeenCall, is_constant
from harness.capture.source import NotCapturableError
from harness.capture.tensors import TensorSpec
from harness.spec.problem import MAIN_CASE

_DRAWS = {
    "normal": "torch.randn({shape})",
    "positive": "torch.rand({shape})",
    "complex": "torch.randn({shape}, dtype=torch.complex64)",
    "index": "torch.randint({low}, {high} + 1, {shape})",
    "sorted": "offsets({shape}, {low}, {high})",
    "positions": "positions({shape}, {low}, {high})",
    "causal": "causal({shape})",
    "mask": "mask({shape})",
    "additive": "torch.where(mask({shape}), 0.0, {low})",
    "additive_causal": "torch.where(causal({shape}), 0.0, {low})",
}
_RESERVED = {"torch", "Model", "self", "get_inputs", "get_init_inputs", *vars(drawing)}


class ProblemFiles:
    def __init__(self, calls: Sequence[SeenCall], is_function: bool) -> None:
        """The first call is the main case."""
        self._calls, self._main, self._made = calls, calls[0], calls[0].construction
        self._is_function, self._source = is_function, calls[0].construction.source
        # Each constant's value in each case.
        self._constants: dict[str, list[Any]] = {
            name: [size] * len(calls) for name, size in self._source.sizes.items()
        }
        self._sizes = list(self._constants)
        self._roles: dict[int, dict[str, str]] = {}
        self._tensor_count, self._batch = 0, "1"
        # The program's tensors, by the name of the file that must hold each.
        self.data: dict[str, Any] = {}
        self._init_inputs = [self._init_input(name) for name in self._made.names]
        self._inputs = [
            self._input(name, [each.arguments[name] for each in calls]) for name in self._main.arguments
        ]

    def _constant(self, wanted: str, values: list[Any]) -> str:
        source, name = self._source, re.sub(r"\W", "_", wanted)
        taken = {*_RESERVED, *self._constants, *source.names}
        while name in taken or keyword.iskeyword(name):
            name += "_"
        self._constants[name] = values
        return name

    def _if_varying(self, wanted: str, values: list[Any]) -> str:
        is_fixed = all(repr(each) == repr(values[0]) for each in values)
        return self._source.expression(values[0]) if is_fixed else self._constant(wanted, values)

    def _init_input(self, name: str) -> str:
        if name in self._made.code:
            return self._made.code[name]
        constant = self._constant(name, [each.construction.plain[name] for each in self._calls])
        self._sizes.append(constant)
        return constant

    def _size(self, wanted: str, values: list[int]) -> str:
        """Sizes that are equal in every case get one name, so that they change together."""
        if set(values) == {1}:
            return "1"
        known = next((each for each in self._sizes if repr(self._constants[each]) == repr(values)), None)
        if not known:
            self._sizes.append(known := self._constant(wanted, values))
        return known

    def _input(self, name: str, values: list[Any]) -> str:
        first = values[0]
        if isinstance(first, TensorSpec):
            return self._tensor(name, values)
        if not any(isinstance(each, TensorSpec) for each in pytree.tree_leaves(first)):
            return self._if_varying(name, values) if is_constant(first) else self._source.expression(first)
        if isinstance(first, dict):
            items = (
                f"{key!r}: {self._input(f'{name}_{key}', [each[key] for each in values])}" for key in first
            )
            return f"{{{', '.join(items)}}}"
        parts = [
            self._input(f"{name}{number}", list(each))
            for number, each in enumerate(zip(*values, strict=True))
        ]
        return f"[{', '.join(parts)}]" if isinstance(first, list) else _tuple(parts)

    def _tensor(self, name: str, specs: list[TensorSpec]) -> str:
        first = specs[0]
        if first.role:
            self._roles[self._tensor_count] = {"role": first.role}
        self._tensor_count += 1
        sizes = [
            self._size(f"{name}_size{axis}", [each.shape[axis] for each in specs])
            for axis in range(len(first.shape))
        ]
        # A program that was captured with a batch of one will get larger ones, so the probes must try those.
        if sizes[:1] == ["1"] and len(sizes) > 1:
            if self._tensor_count == 1:
                self._batch = self._constant("batch", [1] * len(specs))
            sizes[0] = self._batch
        code = self._values(
            name, specs, _tuple(["1" if axis in first.expanded else each for axis, each in enumerate(sizes)])
        )
        if first.order != tuple(sorted(first.order)) or any(any(each.gaps) for each in specs):
            gaps = self._if_varying(f"{name}_gaps", [each.gaps for each in specs])
            code = f"strided({code}, {first.order}, {gaps})"
        return f"{code}.expand{_tuple(sizes)}" if first.expanded else code

    def _values(self, name: str, specs: list[TensorSpec], shape: str) -> str:
        first = specs[0]
        if first.data is not None:
            files = [f"input{self._tensor_count - 1}-{number}.pt" for number in range(len(specs))]
            self.data |= {file: each.data for file, each in zip(files, specs, strict=True)}
            return f"recorded({self._if_varying(f'{name}_file', files)}, {shape})"
        if first.role:
            template = _DRAWS[first.content]
            bounds = {
                word: self._if_varying(f"{name}_{word}", [each.numbers[side] for each in specs])
                for side, word in enumerate(("low", "high"))
                if f"{{{word}}}" in template
            }
            return f"{template.format(shape=shape, **bounds)}.to(torch.{first.dtype})"
        content = first.content if all(each.content == first.content for each in specs) else "normal"
        scale, mean = next(each for each in specs if each.content == content).numbers
        code = (
            _DRAWS[content].format(shape=shape)
            + f".mul({scale:g})" * (scale != 1)
            + f".add({mean:g})" * bool(mean)
        )
        return code + f".to(torch.{first.dtype})" * (first.dtype not in ("float32", "complex64"))

    def model_text(self) -> str:
        body = "\n".join(self._inputs)
        helpers = [
            each for name, each in vars(drawing).items() if inspect.isfunction(each) and f"{name}(" in body
        ]
        own = {"Model", "get_inputs", "get_init_inputs", *(each.__name__ for each in helpers)}
        # A class that is named Model can be its own base.
        if clashes := (own & self._source.names) - ({"Model"} & {self._made.target}):
            raise NotCapturableError(f"it uses the name {min(clashes)}, which its problem needs. Rename that")
        imports = {"import torch", *self._source.imports, *["from pathlib import Path"] * bool(self.data)}
        parts = [
            f'"""{self._made.target}, as a program called it."""\n\n'
            + "\n".join(sorted(imports, key=lambda each: (each[0] == "f", each))),
            "\n".join(
                f"{name} = {self._source.expression(each[0])}" for name, each in self._constants.items()
            ),
            *self._source.definitions.values(),
            self._model_class(),
            *map(inspect.getsource, helpers),
            _function("get_inputs", self._inputs),
            _function("get_init_inputs", self._init_inputs),
        ]
        return "\n\n\n".join(each.strip() for each in parts if each) + "\n"

    def _model_class(self) -> str:
        methods = "\n\n".join(self._methods())
        if self._made.target == "Model" and not (methods or self._is_function):
            return ""
        base = "torch.nn.Module" if self._is_function else self._made.target
        return f"class Model({base}):\n{textwrap.indent(methods or 'pass', '    ')}"

    def _methods(self) -> Iterator[str]:
        """The harness gives every argument by position."""
        made, main = self._made, self._main
        if made.keywords:
            passed = _passed(made.names, made.keywords)
            yield f"def __init__(self, {', '.join(made.names)}):\n    super().__init__({passed})"
        if self._is_function or main.keywords or main.autocast:
            called = made.target if self._is_function else "super().forward"
            body = f"return {called}({_passed(tuple(main.arguments), main.keywords)})"
            if main.autocast:
                first = next(name for name, each in main.arguments.items() if isinstance(each, TensorSpec))
                body = f"with torch.autocast({first}.device.type, torch.{main.autocast}):\n    {body}"
            yield f"def forward(self, {', '.join(main.arguments)}):\n{textwrap.indent(body, '    ')}"

    def settings_text(self, counts: Sequence[int], has_backward: bool) -> str:
        names = [MAIN_CASE, *(f"case{number}" for number in range(2, len(self._calls) + 1))]
        cases = {
            case: {
                name: _for_yaml(each[number])
                for name, each in self._constants.items()
                if repr(each[number]) != repr(each[0])
            }
            for number, case in enumerate(names)
        }
        # Calls that differ only in what no problem can show are one case.
        calls: dict[str, int] = {}
        for case, count in zip(names, counts, strict=True):
            same = next(each for each in names if cases[each] == cases[case])
            calls[same] = calls.get(same, 0) + count
        settings = {
            "mode": "train" if self._main.training else "eval",
            "dtype": self._main.dtype,
            "float32_weights": list(self._main.float32_weights),
            "backward": has_backward,
            "inputs": self._roles,
            "cases": {case: cases[case] for case in calls if case != MAIN_CASE},
            "calls": calls,
        }
        kept = {key: each for key, each in settings.items() if each}
        return yaml.safe_dump(kept, sort_keys=False, default_flow_style=None, width=110)


def _for_yaml(value: Any) -> Any:
    return repr(value) if isinstance(value, tuple) else value


def _tuple(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _passed(names: Sequence[str], keywords: Sequence[str]) -> str:
    return ", ".join(f"{each}={each}" if each in keywords else each for each in names)


def _function(name: str, items: Sequence[str]) -> str:
    listed = ", ".join(items)
    if len(listed) > 90:
        listed = "\n" + textwrap.indent("".join(f"{each},\n" for each in items), " " * 8) + " " * 4
    return f"def {name}():\n    return [{listed}]"
