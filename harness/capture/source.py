"""Writes Python that makes a value again. The user's own classes are copied, so that it stands alone."""

import ast
import dataclasses
import enum
import functools
import inspect
import math
import sys
import textwrap
import types
from collections.abc import Collection, Iterable
from keyword import iskeyword
from typing import Any

import torch
from torch import nn

from harness.errors import HarnessError
from harness.process.paths import is_users_path

ARGUMENTS = "_kernel_harness_arguments"
# These say nothing of what a model computes, or are too long to read.
_NOT_SETTINGS = (
    "transformers_version",
    "architectures",
    "model_type",
    "id2label",
    "label2id",
    "task_specific_params",
)


class NotCapturableError(HarnessError):
    """The message says why, and can follow the class's name."""


class Arguments:
    """What a module was constructed with. A copy of the module keeps it, and a pickle doesn't."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs

    def __deepcopy__(self, memo: object) -> "Arguments":
        return self

    def __reduce__(self) -> Any:
        return tuple, ()


def arguments_of(module: nn.Module) -> Arguments:
    if not isinstance(found := vars(module).get(ARGUMENTS), Arguments):
        raise NotCapturableError(f"a {type(module).__name__} was loaded or made without its constructor")
    return found


class _Name(str):
    """It is written without quotes."""


class Source:
    """Collects the imports and definitions that its expressions need."""

    def __init__(self, weight_sizes: Collection[int] = ()) -> None:
        """A configuration's setting that equals one of `weight_sizes` is written as a constant."""
        self._weight_sizes = weight_sizes
        # Those constants. Without them, neither the emulator nor a probe could make the module smaller.
        self.sizes: dict[str, int] = {}
        self.imports: set[str] = set()
        # By name, each after those that it needs.
        self.definitions: dict[str, str] = {}
        self._objects: dict[str, object] = {}

    @property
    def names(self) -> set[str]:
        return set(self._objects)

    def expression(self, value: Any) -> str:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float({str(value)!r})"
        if kind is _Name:
            return str(value)
        if kind in (bool, int, float, str, type(None), torch.dtype):
            return repr(value)
        if kind in (tuple, torch.Size):
            return f"({', '.join(map(self.expression, value))}{',' * (len(value) == 1)})"
        if kind is list:
            return f"[{', '.join(map(self.expression, value))}]"
        if kind is dict:
            return (
                f"{{{', '.join(f'{self.expression(key)}: {self.expression(value[key])}' for key in value)}}}"
            )
        if isinstance(value, torch.device):
            return "None"
        if isinstance(value, enum.Enum):
            return f"{self.name_of(kind)}.{value.name}"
        if inspect.isclass(value) or inspect.isroutine(value):
            return self.name_of(value)
        return self._constructed(value)

    def _constructed(self, value: Any) -> str:
        if isinstance(value, nn.Module):
            return self._call(type(value), arguments_of(value).args, arguments_of(value).kwargs)
        if isinstance(value, functools.partial):
            return self._call(functools.partial, (value.func, *value.args), value.keywords)
        # A configuration of transformers.
        if hasattr(value, "to_diff_dict"):
            settings = {
                key: each
                for key, each in value.to_diff_dict().items()
                if key[0] != "_" and key not in _NOT_SETTINGS
            }
            settings |= {"num_labels": value.num_labels, "attn_implementation": value._attn_implementation}
            return self._configuration(type(value), settings)
        if dataclasses.is_dataclass(value):
            fields = (each.name for each in dataclasses.fields(value) if each.init)
            return self._configuration(type(value), {name: getattr(value, name) for name in fields})
        if type(value).__name__ in ("SimpleNamespace", "Namespace"):
            return self._configuration(type(value), vars(value))
        if type(value).__name__ == "OrderedDict":
            return self._call(type(value), (dict(value),), {})
        raise NotCapturableError(f"it is given a {type(value).__name__}, which can't be written as code")

    def _configuration(self, kind: type, settings: dict[str, Any]) -> str:
        named = {name: self._named_if_size(name, each) for name, each in settings.items()}
        return self._call(kind, (), named)

    def _named_if_size(self, setting: str, value: Any) -> Any:
        """Equal sizes get one name, so that they change together."""
        if not (type(value) is int and value in self._weight_sizes and setting.isidentifier()):
            return value
        name = next((each for each, size in self.sizes.items() if size == value), f"config_{setting}")
        return _Name(name) if self.sizes.setdefault(name, value) == value else value

    def _call(self, function: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> str:
        # A checkpoint's configuration may have a key such as `transformers.js_config`.
        odd = {name: each for name, each in kwargs.items() if iskeyword(name) or not name.isidentifier()}
        plain = {name: each for name, each in kwargs.items() if name not in ("device", *odd)}
        parts = [*map(self.expression, args), *(f"{name}={self.expression(plain[name])}" for name in plain)]
        parts += [f"**{self.expression(odd)}"] if odd else []
        inner = ", ".join(parts)
        if len(inner) > 80:
            inner = "\n" + textwrap.indent("".join(f"{each},\n" for each in parts), "    ")
        return f"{self.name_of(function)}({inner})"

    def name_of(self, value: Any) -> str:
        """Return the name under which the problem knows a class or a function."""
        if not (name := getattr(value, "__name__", "")).isidentifier():
            raise NotCapturableError("it is given a lambda")
        self._bind(name, value)
        return str(name)

    def _bind(self, name: str, value: Any) -> None:
        if name in self._objects:
            if self._objects[name] is not value:
                raise NotCapturableError(f"it uses two things that are named {name}")
            return
        self._objects[name] = value = getattr(value, "captured_function", value)
        if isinstance(value, types.ModuleType):
            if _is_users(value):
                raise NotCapturableError(f"it uses the program's own module {value.__name__} as a whole")
            self.imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif not (inspect.isclass(value) or inspect.isroutine(value) or _has_home(value, name)):
            self.definitions[name] = f"{name} = {self.expression(value)}"
        elif _is_named_tuple(value):
            self.imports.add("import collections")
            defaults = self.expression(list(value._field_defaults.values()))
            self.definitions[name] = (
                f"{name} = collections.namedtuple({value.__name__!r}, {value._fields}, defaults={defaults})"
            )
        elif _is_users(home := sys.modules.get(value.__module__)):
            self._copy(name, value, vars(home))
        else:
            public = _public_home(value, own := getattr(value, "__name__", name))
            if not hasattr(sys.modules.get(public), own):
                raise NotCapturableError(
                    f"{own} can't be imported from {public}. If it wraps a function, pass --function"
                )
            self.imports.add(f"from {public} import {own}" + f" as {name}" * (name != own))

    def _copy(self, name: str, value: Any, namespace: dict[str, Any]) -> None:
        try:
            text = textwrap.dedent(inspect.getsource(value)).strip()
            nodes = list(ast.walk(ast.parse(text)))
        except (OSError, TypeError, SyntaxError):
            raise NotCapturableError(f"the source of {name} can't be read. Define it in a file") from None
        local = {each.arg for each in nodes if isinstance(each, ast.arg)}
        local |= {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        for used in dict.fromkeys(each.id for each in nodes if isinstance(each, ast.Name)):
            if used in namespace and used not in local and not used.startswith("__"):
                self._bind(used, getattr(namespace[used], "captured_function", namespace[used]))
        self.definitions[name] = text + f"\n\n\n{name} = {value.__name__}" * (name != value.__name__)


def _is_named_tuple(value: Any) -> bool:
    """Return whether `collections.namedtuple` has made this class, which then has no source."""
    own = vars(value) if inspect.isclass(value) else {}
    return "_fields" in own and not own.get("__annotations__")


def _has_home(value: Any, name: str) -> bool:
    """Return whether an object can be imported by its name, as those of `typing` can."""
    home = sys.modules.get(getattr(value, "__module__", None) or "")
    return not _is_users(home) and getattr(home, name, _has_home) is value


def _is_users(module: object) -> bool:
    file = getattr(module, "__file__", None)
    return getattr(module, "__name__", "") == "__main__" or bool(file and is_users_path(file))


def _public_home(value: Any, name: str) -> str:
    """Return the module that a user would import it from."""
    homes = ("torch.nn", "torch.nn.functional", "torch")
    return next(
        (each for each in homes if getattr(sys.modules[each], name, None) is value), str(value.__module__)
    )
