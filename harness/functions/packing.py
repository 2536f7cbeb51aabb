"""Turns two functions and their inputs into a problem and a solution, which other processes can load."""

import contextlib
import dataclasses
import gc
import hashlib
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch
from torch.utils import _pytree as pytree

from harness.errors import UsageError, unknown_name
from harness.functions.models import load_extension
from harness.process.paths import is_users_path
from harness.results.paths import Roots
from harness.results.schema import Result
from harness.spec.companions import find_companions
from harness.spec.limits import CallLimits
from harness.spec.problem import MAIN_CASE, Problem
from harness.spec.solution import Solution
from harness.spec.sources import digest, read_text
from harness.worker.tensors import with_layout_of

_MODEL = """\
from pathlib import Path
from harness.functions.models import FunctionModel, draw_inputs
# {checksum}
class {name}(FunctionModel):
    pickled, detached = Path(__file__).with_suffix(".pickle"), {detached}
"""
_INPUTS = """\
redraw = True
def get_inputs():
    return draw_inputs(Path(__file__).with_name("inputs.pickle"), redraw)
"""


@dataclasses.dataclass(frozen=True)
class FunctionPair:
    problem: Problem
    solution: Solution
    # The lengths of the examples' dimensions, which are the names of their sizes.
    lengths: set[str]

    def limited(self, limits: CallLimits, deterministic: bool) -> Problem:
        for name in sorted(limits.size_names - self.lengths):
            raise unknown_name("length of an example's dimension", name, self.lengths)
        if limits == CallLimits() and not deterministic:
            return self.problem
        key = digest(self.problem.hash, repr((limits, deterministic)))
        return dataclasses.replace(self.problem, hash=key, limits=limits, deterministic=deterministic)

    def without_own_files(self, result: Result) -> Result:
        """Drop the temporary files from what a result depends on."""
        if result.dependencies:
            folder, roots = self.problem.path.parent, Roots.of(self.problem, self.solution)
            result.dependencies = {
                path: known
                for path, known in result.dependencies.items()
                if roots.resolved(path).parent != folder
            }
        return result


def _examples(inputs: Any) -> list[Any]:
    if callable(inputs):
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            inputs = inputs()
    if not (torch.is_tensor(inputs) or isinstance(inputs, list | tuple)):
        raise UsageError("`inputs` must be a list of arguments, or a function that returns such a list.")
    return [inputs] if torch.is_tensor(inputs) else list(inputs)


def _tensors(examples: list[Any]) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(examples) if torch.is_tensor(each)]


def device_of(inputs: Any) -> str:
    return next((str(each.device) for each in _tensors(_examples(inputs)) if each.is_cuda), "cpu")


@contextlib.contextmanager
def packed(
    reference: Callable[..., Any], solution: Callable[..., Any], inputs: Any
) -> Iterator[FunctionPair]:
    if not (callable(reference) and callable(solution)):
        raise UsageError("The reference and the solution must be functions. To judge files, use `evaluate`.")
    examples = _examples(inputs)
    on_host = pytree.tree_map_only(
        torch.Tensor, lambda each: with_layout_of(each, each.detach().cpu()), examples
    )
    wanted = [each.requires_grad for each in _tensors(examples)]
    detached = tuple(number for number, is_wanted in enumerate(wanted) if any(wanted) and not is_wanted)
    roots = tuple(dict.fromkeys(map(Path, filter(is_users_path, map(os.path.abspath, sys.path)))))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        given = _Pickled(inputs if callable(inputs) else on_host, folder / "inputs", roots)
        first = _Pickled(reference, folder / "reference", roots)
        second = _Pickled(solution, folder / "solution", roots)
        source = (
            _MODEL.format(name="Model", checksum=digest(first.checksum, given.checksum), detached=detached)
            + _INPUTS
        )
        companions = first.files | given.files
        problem = Problem(
            first.name,
            folder / "reference.py",
            source,
            digest(source, *sorted(companions.values())),
            cases={MAIN_CASE: {}, **({} if callable(inputs) else {"example": {"redraw": False}})},
            backward=any(wanted),
            companions=companions,
            import_paths=(folder, *roots, *first.library_folders),
        )
        source = _MODEL.format(name="ModelNew", checksum=second.checksum, detached=detached)
        paths = (folder, *roots, *second.library_folders)
        yield FunctionPair(
            problem,
            Solution(second.name, "local", folder / "solution.py", source, second.files, paths),
            {str(length) for each in _tensors(examples) for length in each.shape},
        )


class _Pickled:
    """A value that has been written beside `stem`, and the user's files that it needs."""

    def __init__(self, value: Any, stem: Path, roots: tuple[Path, ...]) -> None:
        pickler = _Pickler(stream := io.BytesIO(), roots)
        try:
            with pickler.cleanup:
                pickler.dump(value)
        except Exception as error:
            raise UsageError(
                f"The {stem.name} can't be sent to another process: {error}. Define what it uses at the top"
                " level of a module that can be imported."
            ) from None
        stem.with_suffix(".pickle").write_bytes(stream.getvalue())
        self.name = str(getattr(value, "__name__", type(value).__name__)).strip("<>")
        self.checksum = hashlib.sha256(stream.getvalue()).hexdigest()
        self.library_folders = {path.parent for path in pickler.files if path.suffix == ".so"}
        self.files: dict[Path, str] = {}
        for path in (path for path in pickler.files if path.suffix == ".py" and path.is_file()):
            self.files[path] = read_text(path)
            self.files |= find_companions(path, self.files[path], roots)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Refers to whatever a worker can import, and copies the rest."""

    def __init__(self, stream: io.BytesIO, roots: tuple[Path, ...]) -> None:
        super().__init__(stream)
        self._roots = list(map(str, roots))
        self.files: set[Path] = set()
        self.cleanup = contextlib.ExitStack()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BuiltinFunctionType) and (library := self._library_of(value)):
            return getattr, (library, value.__name__)
        if isinstance(value, ModuleType) and self._is_built_library(value):
            self.files.add(Path(str(value.__file__)))
            return load_extension, (value.__name__, value.__file__)
        # Triton's kernels and torch's custom operators wrap a function, and can't be copied.
        wrapped = vars(value).get("fn", vars(value).get("_init_fn")) if hasattr(value, "__dict__") else None
        defined = wrapped if isinstance(wrapped, FunctionType) else value
        name = value.__name__ if isinstance(value, ModuleType) else getattr(defined, "__module__", None)
        module = sys.modules.get(name) if isinstance(name, str) else None
        if module and (file := vars(module).get("__file__")) and is_users_path(os.path.abspath(file)):
            is_own = isinstance(value, FunctionType | type)
            is_copied = is_own and ("<" in value.__qualname__ or not self._is_importable(module))
            # Nothing else of the file that a copied function stands in runs.
            self.files.update([Path(os.path.abspath(file))] * (not is_copied))
            if is_own and not self._is_importable(module):
                self._copy(module)
            elif defined is not value and self._is_importable(module):
                for key in (key for key, item in vars(module).items() if item is value):
                    return getattr, (module, key)
        return super().reducer_override(value)

    def _copy(self, module: ModuleType) -> None:
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.cleanup.callback(cloudpickle.unregister_pickle_by_value, module)

    def _is_importable(self, module: ModuleType) -> bool:
        """Importing a script would run it, and pytest can load a test under a name that no path leads to."""
        top = module.__name__.partition(".")[0]
        elsewhere = (each for each in sys.meta_path if each is not PathFinder and "pytest" not in repr(each))
        return top != "__main__" and bool(
            PathFinder.find_spec(top, self._roots) or any(each.find_spec(top, None) for each in elsewhere)
        )

    def _is_built_library(self, module: ModuleType) -> bool:
        file = str(vars(module).get("__file__"))
        return file.endswith(".so") and is_users_path(file) and not self._is_importable(module)

    def _library_of(self, function: BuiltinFunctionType) -> ModuleType | None:
        name = function.__module__ or "builtins"
        # torch doesn't put what it builds into `sys.modules`.
        loaded = [sys.modules[name]] if name in sys.modules else gc.get_objects()
        modules = (each for each in loaded if type(each) is ModuleType and vars(each).get("__name__") == name)
        return next(filter(self._is_built_library, modules), None)
