"""SOL-ExecBench's and FlashInfer's definitions, workloads and solutions, all in JSON."""

import contextlib
import dataclasses
import glob
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.errors import UsageError
from harness.spec.documents import parse_json
from harness.spec.formats.common import assignments, checked, floor_for, make_problem
from harness.spec.problem import MAIN_CASE, Problem, SetRules, problem_from_text
from harness.spec.solution import Solution
from harness.spec.sources import digest, read_text

DEFINITION = "definition.json"
_DEFINITION_FIELD = re.compile(r'"definition"\s*:\s*"([^"]+)"')
_SOURCE = """\
from harness.spec.formats.definition_models import Workload as _Workload
{imports}
{constants}
_workload = _Workload({definition!r}, {workloads!r}[workload], globals(), {path!r})
Model, get_inputs = _workload.reference_model(), _workload.draw
check_outputs, _largest_errors, wrap_solution = _workload.check, _workload.errors, _workload.solution_model
"""
_SOLUTION_SOURCE = """\
from harness.spec.formats.definition_solutions import build
{imports}
run = build({spec!r}, {files!r}, {path!r})
takes_outputs, expects_zeros = {takes_outputs}, {expects_zeros}
"""
# The share of a mixture of experts' elements that FlashInfer requires to match.
_MOE_SHARE = 0.95
Dtype = Literal[
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1",
    "float4_e2m1fn_x2",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
]


@dataclass(frozen=True)
class _Axis:
    type: Literal["const", "var", "expr"]
    value: int | None = None
    expression: str | None = None


@dataclass(frozen=True)
class _Tensor:
    shape: list[str | int] | None
    dtype: Dtype
    description: str | None = None


@dataclass(frozen=True)
class _Definition:
    name: str
    axes: dict[str, _Axis]
    inputs: dict[str, _Tensor]
    outputs: Annotated[dict[str, _Tensor], Field(min_length=1)]
    reference: str
    op_type: str | None = None
    description: str | None = None
    custom_inputs_entrypoint: str | None = None


@dataclass(frozen=True)
class _Input:
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | Annotated[float, Field(allow_inf_nan=False)] | None = None
    path: str = ""
    tensor_key: str = ""


@dataclass(frozen=True)
class _Tolerance:
    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


@dataclass(frozen=True)
class _Workload:
    uuid: str
    axes: dict[str, Annotated[int, Field(ge=0)]]
    inputs: dict[str, _Input]
    tolerance: _Tolerance | None = None


@dataclass(frozen=True)
class _Spec:
    entry_point: Annotated[str, Field(pattern="^[^:]+::[^:]+$")]
    # Only FlashInfer's solutions have this, and they default to another binding.
    language: str | None = None
    destination_passing_style: bool = True
    binding: Literal["torch", "tvm-ffi"] | None = None
    dependencies: list[str] = field(default_factory=list)
    compile_options: dict[str, list[str]] | None = None
    target_hardware: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Source:
    path: str
    content: str | None = None


@dataclass(frozen=True)
class _Solution:
    name: str
    definition: str
    spec: _Spec
    sources: Annotated[list[_Source], Field(min_length=1)]
    author: str = "local"


def problems_at(folder: Path, files: list[str]) -> list[Path]:
    if DEFINITION in files:
        return [folder]
    return [folder / each for each in sorted(files) if each.endswith(".json")] if _dataset_of(folder) else []


def _dataset_of(folder: Path) -> Path | None:
    """Return the FlashInfer dataset whose definitions lie in or above a folder."""
    roots = (each.parent for each in (folder, *folder.parents[:2]) if each.name == "definitions")
    return next((each for each in roots if (each / "workloads").is_dir()), None)


def _read_json(path: Path) -> Any:
    return _parse(read_text(path), str(path))


def _parse(text: str, place: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise UsageError(f"{place} is not valid JSON: {error}.") from None


def definition_of(solution: Path) -> str | None:
    """Return the name of the definition that a file solves, or None if it is no solution."""
    text = ""
    try:
        data = parse_json(text := read_text(solution))
    except (UsageError, ValueError):
        # A damaged solution must be reported when it is loaded, and not passed over.
        found = _DEFINITION_FIELD.search(text) if solution.suffix.lower() == ".json" else None
        return found[1] if found else None
    return str(data.get("definition")) if isinstance(data, dict) and "sources" in data else None


def definition_name(path: Path) -> str | None:
    """Return the name that solutions call a problem by, if it is a folder with a definition."""
    with contextlib.suppress(UsageError, LookupError, TypeError):
        return str(_read_json(path / DEFINITION)["name"]) if (path / DEFINITION).is_file() else None
    return None


def load(path: Path) -> Problem:
    file = path / DEFINITION if path.is_dir() else path
    definition, dataset = checked(_Definition, _read_json(file), file), _dataset_of(file.parent)
    problem_from_text(definition.reference, file / "reference")
    pattern = f"workloads/**/{glob.escape(definition.name)}.jsonl"
    listing = next(dataset.glob(pattern), None) if dataset else None
    listing = listing or file.with_name("workload.jsonl")
    records = _records(listing) if listing.exists() or not dataset else []
    workloads = [
        checked(_Workload, each, f"{listing}, workload {number}") for number, each in enumerate(records, 1)
    ]
    _check_axes(definition, workloads, file, listing)
    described = {
        each.uuid: _describe(each, definition, listing, is_flashinfer=bool(dataset)) for each in workloads
    }
    main = max(workloads, key=lambda each: math.prod(each.axes.values()), default=_Workload("", {}, {}))
    short = [each.uuid[:8] for each in workloads]
    names = [
        MAIN_CASE if each is main else name if short.count(name) == 1 else each.uuid
        for each, name in zip(workloads, short, strict=True)
    ]
    axes = {
        name: main.axes.get(name, axis.value) for name, axis in definition.axes.items() if axis.type != "expr"
    }
    stored = [
        each["path"]
        for workload in described.values()
        for each in workload["inputs"].values()
        if each["path"]
    ]
    missing = next((each for each in stored if not os.path.isfile(each)), None)
    obstacle = (
        f"Its stored tensors are missing, such as {missing}. Download its dataset." if missing else None
    )
    if definition.op_type == "sampling":
        obstacle = "It is judged by the distribution of thousands of samples, which the harness doesn't draw."
    candidates = sorted(dataset.glob("solutions/**/*.json") if dataset else file.parent.glob("*.json"))
    solved = {each: name for each in candidates if (name := definition_of(each))}
    # Right answers to these differ by more than the harness's own rules allow.
    is_loose = bool(dataset) and (_is_moe(definition) or _check_of(definition) == "TopKIndexer")
    rules = SetRules(
        "Write run, which takes the inputs and returns the outputs as the reference's run does.",
        tolerance=None
        if is_loose
        else floor_for(*(each["tolerance"]["rtol"] for each in described.values())),
        solutions=tuple(each for each, name in solved.items() if name == definition.name or not dataset),
        obstacle=obstacle if workloads else "It has no workloads.",
        capability=10 * ("float4" in repr(definition.inputs)),
        needs_gpu="cuda" in definition.reference and "is_available" not in definition.reference,
        workloads=dict(zip(names, records, strict=True)),
    )
    source = _SOURCE.format(
        imports="import safetensors\n" * bool(stored),
        constants=assignments({**axes, "workload": main.uuid}, file),
        definition=dataclasses.asdict(definition),
        workloads=described,
        path=str(file / "reference"),
    )
    cases = {name: {**each.axes, "workload": each.uuid} for name, each in zip(names, workloads, strict=True)}
    problem = make_problem(
        definition.name,
        file,
        source,
        {file / "reference": definition.reference, listing: repr(records)},
        rules,
        description=(definition.description or "").partition("\n")[0],
        # The set's absolute tolerance is meant for inputs of the usual size.
        skipped_variations=("large", "tail", "offset", "extreme") if is_loose else (),
        cases={MAIN_CASE: {}, **cases} | {MAIN_CASE: {}},
    )
    # The source has this machine's paths in it, which mustn't make it another problem.
    return dataclasses.replace(problem, hash=digest(repr(definition), repr(records), str(bool(dataset))))


def _records(listing: Path) -> list[Any]:
    lines = enumerate(read_text(listing).split("\n"), 1)
    values = [_parse(line, f"{listing}:{number}") for number, line in lines if line.strip()]
    # FlashInfer wraps each workload in a trace that has no solution.
    return [each.get("workload", each) if isinstance(each, dict) else each for each in values]


def _check_axes(definition: _Definition, workloads: list[_Workload], file: Path, listing: Path) -> None:
    for name, axis in definition.axes.items():
        needed = {"const": "value", "expr": "expression"}.get(axis.type)
        if needed and getattr(axis, needed) is None:
            raise UsageError(f"{file}: the field `axes.{name}.{needed}` is missing. Add it.")
        for number, each in enumerate(workloads, 1):
            if axis.type == "var" and name not in each.axes:
                raise UsageError(f"{listing}, workload {number}: the field `axes.{name}` is missing. Add it.")
    for name, tensor in (definition.inputs | definition.outputs).items():
        for side in (
            each
            for each in map(str, tensor.shape or ())
            if not each.isdecimal() and each not in definition.axes
        ):
            raise UsageError(
                f"{file}: the shape of `{name}` has {side!r}, which is no axis. Add it to `axes`."
            )
    for workload in workloads:
        for name in workload.axes.keys() - definition.axes.keys():
            raise UsageError(
                f"{listing}: the field `axes.{name}` is no axis of {definition.name}. Remove it."
            )


def _is_moe(definition: _Definition) -> bool:
    return definition.op_type == "moe" or "moe_fp8_block_scale" in definition.name


def _check_of(definition: _Definition) -> str:
    """FlashInfer chooses its evaluator by a definition's name."""
    checks = {"dsa_topk_indexer": "TopKIndexer", "dsa_sparse_attention": "SparseAttention"}
    return next((checks[start] for start in checks if definition.name.startswith(start)), "Elementwise")


def _describe(
    workload: _Workload, definition: _Definition, listing: Path, is_flashinfer: bool
) -> dict[str, Any]:
    share = _MOE_SHARE if _is_moe(definition) else 1
    own = workload.tolerance or (_Tolerance(required_matched_ratio=share) if is_flashinfer else _Tolerance())
    tolerance = {
        "atol": own.max_atol,
        "rtol": own.max_rtol,
        "share": own.required_matched_ratio,
        "cap": own.max_error_cap,
        "allows_negative_inf": own.allow_negative_inf,
    }
    inputs = {
        name: vars(each) | {"path": each.path and _stored_file(each.path, listing)}
        for name, each in workload.inputs.items()
    }
    return {
        "inputs": inputs,
        "check": _check_of(definition) if is_flashinfer else "FiniteElementwise",
        "tolerance": tolerance,
        "draws_by_name": not is_flashinfer,
        "forbids_threads": not is_flashinfer,
    }


def _stored_file(path: str, listing: Path) -> str:
    """A path is relative to its dataset or its checkout, which is some folder above the workloads."""
    return str(next((each / path for each in listing.parents if (each / path).is_file()), Path(path)))


def load_solution(path: Path, author: str | None) -> Solution:
    path = Path(os.path.abspath(path))
    solution, files = checked(_Solution, _read_json(path), path), {}
    for source in solution.sources:
        relative = PurePosixPath(source.path)
        if relative.is_absolute() or ".." in relative.parts or not relative.parts:
            raise UsageError(
                f"{path}: the source {source.path[:100]!r} must have a relative path, without `..`."
            )
        # An empty content stands for the file beside it, if there is one.
        is_beside = source.content is None or (not source.content and (path.parent / relative).is_file())
        files[str(relative)] = read_text(path.parent / relative) if is_beside else source.content or ""
    if (entry := str(PurePosixPath(solution.spec.entry_point.partition("::")[0]))) not in files:
        raise UsageError(
            f"{path}: the field `spec.entry_point` names {entry[:100]!r}, which isn't in `sources`."
        )
    hardware = {each.strip().upper() for each in solution.spec.target_hardware}
    binding = solution.spec.binding or ("tvm-ffi" if solution.spec.language else "torch")
    source_text = _SOLUTION_SOURCE.format(
        imports="import tvm_ffi\n" * (binding == "tvm-ffi" and not entry.endswith(".py")),
        spec=dataclasses.asdict(solution.spec) | {"binding": binding, "target_hardware": sorted(hardware)},
        files=files,
        path=path.name,
        takes_outputs=solution.spec.destination_passing_style,
        expects_zeros=solution.spec.language is None,
    )
    companions = {Path(path.name, name): text for name, text in files.items()}
    # SOL-ExecBench builds such a solution for that GPU alone.
    is_for_b200 = hardware == {"B200"} and not solution.spec.language and not entry.endswith(".py")
    return Solution(
        solution.name,
        author or solution.author,
        path,
        source_text,
        companions,
        capability="10.0" if is_for_b200 else None,
    )
