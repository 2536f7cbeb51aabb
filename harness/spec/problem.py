"""A problem is a reference model's source, and the settings in its problem.yaml."""

import ast
import contextlib
import functools
import itertools
import linecache
import marshal
import math
import os
import re
import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from harness.errors import UsageError, unknown_name
from harness.spec import syntax
from harness.spec.companions import find_companions, import_paths
from harness.spec.imports import project_imports
from harness.spec.limits import CallLimits
from harness.spec.policy import Amount, Policy
from harness.spec.sources import SECTION, digest, read_text, read_yaml

MAIN_CASE = "main"
Mode = Literal["train", "eval"]
WeightType = Literal["float16", "bfloat16", "float64"]
Variation = Literal[
    "sign", "negative", "large", "small", "tail", "offset", "extreme", "tiny", "sorted", "tied", "constant"
]
# Notepad adds the `.txt`. Such a file is refused, since a verdict without its settings would be wrong.
SETTINGS_NAME = re.compile(r"(?i)problem\.ya?ml(\.txt)?")
_MAX_GRID_CASES = 256
_OVERRIDES = "__constants__"


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] < bounds[1]:
        raise ValueError("write the lower bound first")
    return bounds


@dataclass(frozen=True)
class InputSettings:
    role: Literal["index", "mask", "written"] | None = None
    range: Annotated[tuple[float, float], AfterValidator(_ordered)] | None = None


@dataclass(frozen=True)
class OutputSettings:
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = None
    ignore: StrictBool = False


@dataclass(frozen=True)
class SetRules:
    """What another set's problem brings with it. Its source has `check_outputs` and `wrap_solution`."""

    # What a solution must define, in words.
    entry: str
    # Given this floor, the harness's comparison applies beside the set's check. Without one, that check
    # decides.
    tolerance: float | None = None
    # Whether a solution may write into its inputs as it likes.
    inputs_are_scratch: bool = False
    # The cases that make up its score, if not all do.
    scored_cases: tuple[str, ...] = ()
    # The cases that only the set's own policy runs, since the harness's checks cover them.
    home_cases: tuple[str, ...] = ()
    # Each case's time at the hardware's peak rate, if the set scores by that.
    peak_ms: Mapping[str, float] = field(default_factory=dict)
    solutions: tuple[Path, ...] = ()
    # Texts that a solution may not hold.
    forbidden: tuple[str, ...] = ()
    # Why no machine can judge it, and the least compute capability that can.
    obstacle: str | None = None
    capability: float = 0
    # Whether its code asks for a GPU by name.
    needs_gpu: bool = False
    # The set's own record of each case.
    workloads: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Slow modules that its check imports when it is first called.
    check_imports: tuple[str, ...] = ()
    # The constants that change only the inputs. Cases that differ in no others can use the same models.
    input_constants: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem:
    name: str
    path: Path
    source: str
    hash: str
    description: str = ""
    cases: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: {MAIN_CASE: {}})
    backward: bool = False
    skipped_variations: tuple[str, ...] = ()
    fixed_inputs: tuple[int, ...] = ()
    # By the position of an input tensor, and by an output's path.
    inputs: Mapping[int, InputSettings] = field(default_factory=dict)
    outputs: Mapping[str, OutputSettings] = field(default_factory=dict)
    # The user's modules and sources that it uses, and the folders that its imports are looked up in.
    companions: Mapping[Path, str] = field(default_factory=dict)
    import_paths: tuple[Path, ...] = ()
    rules: SetRules | None = None
    limits: CallLimits = field(default_factory=CallLimits)
    # Whether equal calls must give the same bits.
    deterministic: bool = False
    # The one mode that its models are used in, and the type of their weights, but for those that are named.
    mode: Mode | None = None
    dtype: WeightType | None = None
    float32_weights: tuple[str, ...] = ()
    # How often a program makes each case's call.
    calls: Mapping[str, float] = field(default_factory=dict)

    def mode_under(self, policy: Policy) -> Mode:
        return self.mode or policy.timing.mode

    @property
    def files(self) -> dict[Path, str]:
        return {self.path: self.source, **self.companions}

    @property
    def location(self) -> Path:
        """What to give --problem to find it again."""
        return self.path.parent if self.rules and self.path.suffix == ".py" else self.path

    def obstacle(self, capability: str | None) -> str | None:
        """Return why a device of this compute capability can't judge it, if it can't."""
        if self.rules and not self.rules.obstacle and self.rules.capability > float(capability or 0):
            return f"It needs a GPU of compute capability {self.rules.capability:g} or newer."
        return self.rules.obstacle if self.rules else None

    def inputs_with_role(self, *roles: str) -> tuple[int, ...]:
        return tuple(sorted(number for number, settings in self.inputs.items() if settings.role in roles))

    def constants(self, case: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the top-level constants that `case` changes, with `overrides` on top."""
        if case not in self.cases:
            raise unknown_name(f"case of {self.name}", case, self.cases)
        changed = {**self.cases[case], **overrides}
        for name in changed.keys() - self.constant_names:
            raise unknown_name(f"constant of {self.name}", name, self.constant_names)
        return {name: self._like_original(name, value) for name, value in changed.items()}

    def _like_original(self, name: str, value: Any) -> Any:
        """Accept a number in quotes for a constant that the source sets to a number."""
        original = self._literal_constants.get(name)
        if type(original) not in (int, float) or not isinstance(value, str):
            return value
        number = parse_value(value)
        if re.fullmatch(r"\s*-?\d[\d\s.,']*", value) and isinstance(number, str | tuple):
            raise UsageError(
                f"{name} is {value!r}. Write a number with no separators, and a point for decimals."
            )
        return number if isinstance(number, int | float) else value

    @functools.cached_property
    def _literal_constants(self) -> dict[str, object]:
        assignments = (each for each in syntax.parse(self.source).body if isinstance(each, ast.Assign))
        return {
            name: each.value.value
            for each in assignments
            for name in bound_names(each)
            if isinstance(each.value, ast.Constant)
        }

    @functools.cached_property
    def constant_names(self) -> set[str]:
        return {name for statement in syntax.parse(self.source).body for name in bound_names(statement)}


def bound_names(statement: ast.stmt) -> list[str]:
    """Return the names that a plain assignment binds."""
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        return []
    nodes = (node for target in targets for node in ast.walk(target))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def parse_value(text: str) -> Any:
    """Read a constant as a user types it: a Python literal, or else a string."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return syntax.parse_literal(text.strip())
    return {"true": True, "false": False}.get(text, text)


def _parse_constant(value: Any) -> Any:
    """Accept `1e-5` and `(3, 3)`, which YAML reads as strings."""
    parsed = parse_value(value) if isinstance(value, str) else value
    is_tuple = isinstance(parsed, tuple) and not re.fullmatch(r"\d{1,3}(,\d{3})+|0,\d+", value)
    return parsed if isinstance(parsed, float) or is_tuple else value


def _as_text(value: object) -> str:
    return "" if value is None else str(value).strip()


_Constant = Annotated[Any, AfterValidator(_parse_constant)]
_Case = Annotated[dict[str, _Constant], SECTION]


def _grid_cases(grid: Mapping[str, tuple[Any, ...]], path: Path) -> dict[str, dict[str, Any]]:
    """Return a case for each combination of the values, with a name such as `batch=8,width=64`."""
    if not 0 < (count := math.prod(map(len, grid.values()))) <= _MAX_GRID_CASES:
        raise UsageError(f"{path}: the grid has {count} cases. Give it from 1 to {_MAX_GRID_CASES}.")
    points = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()) if values)
    return {",".join(f"{name}={value}" for name, value in point.items()): point for point in points}


@dataclass(frozen=True)
class VariationSettings:
    skip: tuple[Variation, ...] = ()
    fixed_inputs: tuple[int, ...] = ()


@dataclass(frozen=True)
class ProblemSettings:
    """The contents of a problem.yaml."""

    description: Annotated[str, BeforeValidator(_as_text)] = ""
    cases: Annotated[dict[str, _Case], SECTION] = field(default_factory=dict)
    grid: Annotated[dict[str, tuple[_Constant, ...]], SECTION] = field(default_factory=dict)
    backward: StrictBool = False
    variations: Annotated[VariationSettings, SECTION] = field(default_factory=VariationSettings)
    inputs: Annotated[dict[int, Annotated[InputSettings, SECTION]], SECTION] = field(default_factory=dict)
    outputs: Annotated[dict[str, Annotated[OutputSettings, SECTION]], SECTION] = field(default_factory=dict)
    limits: Annotated[CallLimits, SECTION] = field(default_factory=CallLimits)
    deterministic: StrictBool = False
    mode: Mode | None = None
    dtype: WeightType | None = None
    float32_weights: tuple[str, ...] = ()
    calls: Annotated[dict[str, Amount], SECTION] = field(default_factory=dict)


def problem_from_text(source: str, path: Path) -> Problem:
    try:
        syntax.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        place = f"{path}:{getattr(error, 'lineno', None) or 1}"
        raise UsageError(f"{place} is not valid Python: {getattr(error, 'msg', error)}.") from None
    return Problem(path.stem, path, source, digest(source))


def load_own_problem(path: Path) -> Problem:
    """Load a folder that holds a model.py, or a single file in KernelBench's format."""
    path = path.absolute()
    model = path / "model.py" if path.is_dir() else path
    source, roots = read_text(model), import_paths(Path(os.path.abspath(model)))
    problem = problem_from_text(source, model)
    companions = find_companions(model, source, roots)
    texts = sorted(companions.values())
    problem = replace(problem, hash=digest(source, *texts), companions=companions, import_paths=roots)
    if model.name != "model.py":
        return problem
    problem = replace(problem, name=model.resolve().parent.name)
    if not (settings_path := _settings_file(model.parent)):
        return problem
    settings, text = read_yaml(settings_path, ProblemSettings, "key")
    if settings.cases.get(MAIN_CASE):
        raise UsageError(
            f"{settings_path}: the case 'main' is model.py as written. Give this case another name."
        )
    problem = replace(
        problem,
        hash=digest(source, text, *texts),
        description=settings.description,
        cases={MAIN_CASE: {}, **settings.cases, **_grid_cases(settings.grid, settings_path)},
        backward=settings.backward,
        skipped_variations=settings.variations.skip,
        fixed_inputs=settings.variations.fixed_inputs,
        inputs=settings.inputs,
        outputs=settings.outputs,
        limits=settings.limits,
        deterministic=settings.deterministic,
        mode=settings.mode,
        dtype=settings.dtype,
        float32_weights=settings.float32_weights,
        calls=settings.calls,
    )
    for name in sorted(settings.calls.keys() - problem.cases.keys()):
        raise UsageError(f"{settings_path}: {unknown_name('case in calls', name, problem.cases)}")
    for name in sorted(each.partition("[")[0] for each in settings.limits.size_names if not each.isdecimal()):
        if name not in problem.constant_names:
            raise UsageError(
                f"{settings_path}: {unknown_name('size in limits', name, problem.constant_names)}"
            )
    for case in problem.cases:
        try:
            problem.constants(case, {})
        except UsageError as error:
            raise UsageError(f"{settings_path}, case {case!r}: {error}") from None
    return problem


def _settings_file(folder: Path) -> Path | None:
    found = sorted(each for each in folder.iterdir() if SETTINGS_NAME.fullmatch(each.name))
    if (exact := folder / "problem.yaml") in found:
        return exact
    if len(found) > 1:
        raise UsageError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one, as problem.yaml.")
    if found and found[0].suffix.lower() == ".txt":
        raise UsageError(f"{found[0]} would be ignored. Rename it to problem.yaml.")
    return next(iter(found), None)


def import_problem(problem: Problem, constants: Mapping[str, Any]) -> types.ModuleType:
    """Run the problem's source as a module, with `constants` changed.

    The module has the same name in every process, so inputs of the problem's own classes can be pickled.
    """
    module = new_module(f"problem_{digest(problem.hash, repr(constants))[:16]}", problem.path)
    execute_problem(module, problem, constants)
    return module


def new_module(name: str, path: Path) -> types.ModuleType:
    """Create an empty module for the file at `path`."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    return module


class _OwnFile(ast.NodeTransformer):
    """Spells out `__file__`. A problem also runs in a solution's module, where that names the solution."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_file = node.id == "__file__" and isinstance(node.ctx, ast.Load)
        return ast.copy_location(ast.Constant(self._path), node) if is_file else node


def execute_problem(module: types.ModuleType, problem: Problem, constants: Mapping[str, Any]) -> None:
    """Run the problem in `module`, with `constants` changed."""
    code = marshal.loads(_compiled(problem.source, problem.path))
    vars(module)[_OVERRIDES] = constants
    project_imports.activate(problem.import_paths or [problem.path.absolute().parent])
    _run(module, code, problem.source)


@functools.lru_cache(maxsize=16)
def _compiled(source: str, path: Path) -> bytes:
    """A changed constant is set again after its assignment, so that derived ones follow.

    Every probe runs the problem anew. Each run must get code objects of its own, because `torch.compile`
    counts their recompilations.
    """
    tree = _OwnFile(path).visit(syntax.parse(source, str(path)))
    body = []
    for statement in tree.body:
        overrides = (
            f"if {name!r} in {_OVERRIDES}: {name} = {_OVERRIDES}[{name!r}]" for name in bound_names(statement)
        )
        body += [statement, *syntax.parse("\n".join(overrides)).body]
    tree.body = body
    return marshal.dumps(compile(tree, str(path), "exec", dont_inherit=True))


def execute(module: types.ModuleType, source: str, path: Path) -> None:
    _run(module, compile(source, str(path), "exec", dont_inherit=True), source)


def _run(module: types.ModuleType, code: types.CodeType, source: str) -> None:
    # Triton reads a kernel's source back, and must get the text that is being judged.
    path = code.co_filename
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(code, vars(module))
