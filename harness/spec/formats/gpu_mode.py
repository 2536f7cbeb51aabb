"""GPU MODE's problems: a folder with a task.yml, and solutions that define `custom_kernel(data)`."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.errors import UsageError
from harness.spec.formats.common import assignments, checked, floor_for, keywords_of, make_problem
from harness.spec.problem import MAIN_CASE, Problem, SetRules
from harness.spec.sources import read_text, read_yaml_data

_SOURCE = """\
import reference as _task
from harness.spec.formats import adapters as _adapters

{constants}
Model = _adapters.model_of(_task.ref_kernel)

def get_inputs():
    arguments = {{name: globals()[name] for name in {names!r}}}
    return [_task.generate_input(**{{name: value for name, value in arguments.items() if value is not None}})]

def check_outputs(inputs, expected, actual):
    output = tuple(actual) if isinstance(actual, type([])) else actual
    return _adapters.require_accepted(_task.check_implementation(inputs[0], output))

def wrap_solution(names):
    return _adapters.model_of(_adapters.defined(names, "custom_kernel"))
"""
_FUNCTIONS = ("generate_input", "ref_kernel", "check_implementation")


@dataclass(frozen=True)
class _File:
    name: str
    source: str


@dataclass(frozen=True)
class _Task:
    files: list[_File]
    tests: list[dict[str, Any]]
    benchmarks: Annotated[list[dict[str, Any]], Field(min_length=1)]
    description: str = ""
    ranking_by: Literal["last", "mean", "geom"] = "last"
    multi_gpu: bool = False
    gpus: list[str] = field(default_factory=list)


def problems_at(folder: Path, files: list[str]) -> list[Path]:
    return [folder] * ("task.yml" in files and "reference.py" in files)


def load(folder: Path) -> Problem:
    path = folder / "task.yml"
    data, text = read_yaml_data(path)
    task = checked(_Task, data, path)
    sources = [
        Path(os.path.normpath(folder / each.source))
        for each in task.files
        if each.name not in ("submission.py", "eval.py")
    ]
    texts = {path: text, **{each: read_text(each) for each in (folder / "reference.py", *sources)}}
    reference = texts[folder / "reference.py"]
    *others, main = task.benchmarks
    shapes = {f"test_{number}": each for number, each in enumerate(task.tests, 1)}
    shapes |= (timed := {f"benchmark_{number}": each for number, each in enumerate(others, 1)})
    names = list(dict.fromkeys(name for each in (main, *shapes.values()) for name in each))
    source = _SOURCE.format(
        constants=assignments({name: main.get(name) for name in names}, path), names=names
    )
    matching = keywords_of(reference, "make_match_reference")
    rules = SetRules(
        "Write custom_kernel(data), which does what ref_kernel does.",
        tolerance=None if matching is None else floor_for(*matching.values()),
        inputs_are_scratch=True,
        scored_cases=(MAIN_CASE, *(() if task.ranking_by == "last" else timed)),
        solutions=(*folder.glob("submission.py"), *sorted(folder.glob("solutions/**/*.py"))),
        obstacle=_obstacle(task, folder, reference),
        capability=10 * ("float4_e2m1fn_x2" in reference and "_scaled_mm" in reference),
        needs_gpu="cuda" in reference and "is_available" not in reference,
        # `torch.use_deterministic_algorithms` imports it, and most of torch's compiler with it.
        check_imports=("torch._inductor.config",) * ("DeterministicContext" in reference),
    )
    return make_problem(
        folder.name,
        path,
        source,
        texts,
        rules,
        description=task.description.strip().partition("\n")[0],
        cases={
            MAIN_CASE: {},
            **{case: {name: each.get(name) for name in names} for case, each in shapes.items()},
        },
        import_paths=tuple(dict.fromkeys([folder, *(each.parent for each in sources)])),
    )


def _obstacle(task: _Task, folder: Path, reference: str) -> str | None:
    if task.multi_gpu:
        return "It needs several GPUs."
    if (gpus := task.gpus or _competition_gpus(folder)) and all(each.startswith("MI") for each in gpus):
        return f"It is for AMD's {gpus[0]}."
    missing = [name for name in _FUNCTIONS if not re.search(rf"\b{name}\b", reference)]
    return f"It has its own protocol, without {missing[0]}." if missing else None


def _competition_gpus(folder: Path) -> list[str]:
    """Return the GPUs that a competition's file, two folders up, runs the problem on."""
    for file in sorted(folder.parent.parent.glob("*.yaml")):
        with contextlib.suppress(UsageError, LookupError, TypeError):
            for entry in read_yaml_data(file)[0]["problems"]:
                if file.parent / entry["directory"] == folder:
                    return list(map(str, entry["gpus"]))
    return []
