"""Watches the modules of one of the program's processes, and answers `capture` when that process ends."""

import atexit
import functools
import inspect
import os
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.utils import _pytree as pytree

from harness.capture import calls, drafts
from harness.capture.clock import Stopwatch, Usage, time_backward
from harness.capture.report import VARIABLE, Request
from harness.capture.source import ARGUMENTS, Arguments, NotCapturableError
from harness.functions.calls import (
    autocast_dtype,
    body_of,
    keyword_names,
    layout_of,
    named_arguments,
    outline,
)
from harness.spec.sources import type_adapter

T = TypeVar("T")

# A program that generates text makes a new shape for each token.
_MAX_CASES = 256


class _Stack(threading.local):
    def __init__(self) -> None:
        self.stopwatches: list[Stopwatch] = []
        self.is_inside_function = False


class Recorder:
    def __init__(self, request: Request) -> None:
        self._request, self._stack = request, _Stack()
        self._seen: dict[Any, drafts.Seen] = defaultdict(drafts.Seen)
        self._constructions: WeakKeyDictionary[Any, calls.Construction | str] = WeakKeyDictionary()
        self._process = os.getpid()

    def install(self) -> None:
        usual: Any = nn.Module._call_impl

        def allocate(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            module: Any = super(nn.Module, kind).__new__(kind)  # type: ignore[misc]
            vars(module)[ARGUMENTS] = Arguments(args, kwargs)
            return module

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self._stack.is_inside_function:
                return usual(module, *args, **kwargs)
            return self._watch(module, functools.partial(usual, module), args, kwargs)

        nn.Module.__new__ = staticmethod(allocate)  # type: ignore[assignment, method-assign]
        nn.Module._call_impl = call  # type: ignore[assignment, method-assign]
        atexit.register(self._answer)

    def wrap_functions(self, home: str = "__main__") -> None:
        """A function that is named without its module is looked for in `home`."""
        for path in self._request.functions:
            module, _, name = path.rpartition(".")
            function: Any = getattr(sys.modules.get(module or home), name, None)
            if inspect.isfunction(function) and not hasattr(function, "captured_function"):
                setattr(sys.modules[module or home], name, self._wrapped(function))
            elif isinstance(function, nn.Module):
                setattr(
                    sys.modules[module or home],
                    name,
                    self._wrapped(self._as_function(function, module or home, name)),
                )

    def _as_function(self, instance: nn.Module, home: str, name: str) -> Callable[..., Any]:
        """A decorator may have made a module of a function, as transformers' does."""

        def function(*args: Any, **kwargs: Any) -> Any:
            # It may pass the call on to a copy of itself, whose time is the function's too.
            with mock.patch.object(self._stack, "is_inside_function", True):
                return instance.forward(*args, **kwargs)

        function.__module__, function.__name__, function.__qualname__ = home, name, name
        vars(function)["__signature__"] = inspect.signature(instance.forward)
        return function

    def _wrapped(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return (
                function(*args, **kwargs)
                if torch.compiler.is_compiling()
                else self._watch(function, function, args, kwargs)
            )

        vars(wrapper)["captured_function"] = function
        return wrapper

    def _watch(self, called: Any, run: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = (each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor))
        device, stack = next((each.device.type for each in tensors), "cpu"), self._stack.stopwatches
        if torch._C._is_tracing() or (device == "cuda" and torch.cuda.is_current_stream_capturing()):
            return run(*args, **kwargs)
        for each in stack[-1:]:
            each.stop()
        forward, backward = self._usage_of(called, device, args, kwargs).new_call(device == "cuda")
        first_node = torch._C._autograd._get_sequence_nr()
        stack.append(forward)
        forward.start()
        output = None
        try:
            output = run(*args, **kwargs)
            return output
        finally:
            stack.pop().stop()
            time_backward(output, first_node, backward)
            for each in stack[-1:]:
                each.start()

    def _usage_of(self, called: Any, device: str, args: Any, kwargs: dict[str, Any]) -> Usage:
        target = type(called) if isinstance(called, nn.Module) else called
        if target not in self._seen:
            self.wrap_functions(target.__module__)
        seen, construction, autocast = (
            self._seen[target],
            self._construction_of(called),
            autocast_dtype(device),
        )
        seen.device = device
        made = construction if isinstance(construction, str) else construction.key
        first = next(called.parameters(), None) if isinstance(called, nn.Module) else None
        key = (
            made,
            getattr(called, "training", None),
            getattr(first, "dtype", None),
            autocast,
            outline((args, kwargs), layout_of),
        )
        if key not in seen.calls and len(seen.calls) >= _MAX_CASES:
            key = (f"it has over {_MAX_CASES} shapes, and the later ones are left out",) * 5
            construction = key[0]
        if key not in seen.calls:
            described = (
                construction
                if isinstance(construction, str)
                else self._described(called, construction, autocast, args, kwargs)
            )
            seen.calls[key] = described, Usage()
        return seen.calls[key][1]

    def _construction_of(self, called: Any) -> calls.Construction | str:
        try:
            if called not in self._constructions:
                self._constructions[called] = _or_reason(lambda: calls.construction_of(called))
            return self._constructions[called]
        except TypeError:
            return "it can't be hashed"

    def _described(
        self,
        called: Any,
        construction: calls.Construction,
        autocast: str | None,
        args: Any,
        kwargs: dict[str, Any],
    ) -> calls.SeenCall | str:
        def describe() -> calls.SeenCall:
            signature = inspect.signature(body_of(called))
            named, keywords = named_arguments(signature, args, kwargs), keyword_names(signature, kwargs)
            with torch.no_grad():
                return calls.seen_call(
                    called, construction, named, keywords, autocast, self._request.keeps_data
                )

        return _or_reason(describe)

    def _answer(self) -> None:
        # A forked process has a copy of its parent's record.
        if os.getpid() == self._process and self._seen:
            seen, self._seen = self._seen, defaultdict(drafts.Seen)
            Path(self._request.folder, f"{os.getpid()}.pickle").write_bytes(
                pickle.dumps(drafts.costs_of(seen, self._request))
            )


def _or_reason(make: Callable[[], T]) -> T | str:
    """Nothing that goes wrong here may reach the program."""
    try:
        return make()
    except NotCapturableError as error:
        return str(error)
    except Exception as error:
        return f"looking at it raised {error!r:.200}"


@functools.cache
def _recorder() -> Recorder:
    (recorder := Recorder(type_adapter(Request).validate_json(os.environ[VARIABLE]))).install()
    return recorder


def start() -> None:
    """Called once torch has been imported, and again for each module that holds a named function."""
    _recorder().wrap_functions()
