"""kernelbench.com's problems: a folder with reference.py and shapes.py, and solutions that define `Model`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.spec.formats.common import checked, floor_for, make_problem
from harness.spec.formats.kernelbench_com_tables import (
    Tolerance,
    assigned_in,
    check_shapes,
    loop_depth,
    peaks_of,
    stress_cases,
)
from harness.spec.problem import MAIN_CASE, Problem, SetRules, problem_from_text
from harness.spec.sources import read_text, read_yaml_data

_ADDED = """

from harness.spec.formats import adapters as _adapters

stress_case = ""
_get_plain_inputs = get_inputs

def get_inputs():
    return _adapters.scaled(_get_plain_inputs(), {scales!r}[stress_case])

def check_outputs(inputs, expected, actual):
    return _adapters.all_close(expected, actual, {tolerances!r}[stress_case], inputs)

def wrap_solution(names):
    return _adapters.defined(names, "Model")
"""
_USUAL_TOLERANCES = {
    "other": 1e-4,
    "float16": 1e-2,
    "bfloat16": 1e-2,
    "float8_e4m3fn": 0.1,
    "float8_e5m2": 0.1,
}
# A reference with this many loops inside each other takes minutes at the shapes that the set times.
_SLOW_LOOP_DEPTH = 3


@dataclass(frozen=True)
class _Settings:
    display_name: str = ""
    tolerance: dict[str, float | Tolerance] | None = None
    forbidden: list[str] | None = field(default_factory=list)
    # What its score is made from.
    regime: str = "memory"
    flops_formula: str = ""
    bytes_formula: str = ""
    hardware: list[str] = field(default_factory=list)
    peak_tflops_key: str = ""


def problems_at(folder: Path, files: list[str]) -> list[Path]:
    return [folder] * ("reference.py" in files and "shapes.py" in files)


def load(folder: Path) -> Problem:
    path, settings_path = folder / "reference.py", folder / "problem.yaml"
    texts = {each: read_text(each) for each in (path, folder / "shapes.py")}
    checker = read_text(folder / "check.py") if (folder / "check.py").exists() else ""
    if obstacle := _obstacle(texts[path], checker):
        # Its shapes and tolerances have another form too.
        return make_problem(folder.name, path, texts[path], texts, SetRules("", obstacle=obstacle))
    data, texts[settings_path] = read_yaml_data(settings_path) if settings_path.exists() else ({}, "")
    settings = checked(_Settings, data or {}, settings_path)
    # The harness can't scale both sides' weights by the reference's names.
    stresses = [each for each in stress_cases(folder) if not each.state_scales]
    stated = _by_dtype(settings.tolerance or {})
    usual = _by_dtype(_USUAL_TOLERANCES) | stated
    tolerances = {"": usual} | {each.name: usual | _by_dtype(each.tolerance or {}) for each in stresses}
    scales = {"": {}, **{each.name: each.input_scales for each in stresses}}
    known = problem_from_text(texts[path], path).constant_names
    renamed = {key: name for name, key in re.findall(r"""reference\.(\w+) = \w+\[["'](\w+)["']\]""", checker)}

    def constants(shape: dict[str, Any]) -> dict[str, Any]:
        names = {key: renamed.get(key, key if key in known else key.upper()) for key in shape}
        return {names[key]: value for key, value in shape.items() if names[key] in known}

    listed = _shapes(folder / "shapes.py", texts[folder / "shapes.py"])
    small = check_shapes(folder / "check.py", checker)
    if small and loop_depth(texts[path], path) >= _SLOW_LOOP_DEPTH:
        listed = []
    shapes = {f"shape_{number}": each for number, each in enumerate(listed, 1)}
    checked_shapes = {f"check_{number}": each for number, each in enumerate(small, 1)}
    first = next(iter(shapes | checked_shapes))
    shapes, checked_shapes = (
        {MAIN_CASE if case == first else case: each for case, each in group.items()}
        for group in (shapes, checked_shapes)
    )
    cases = {case: constants(shape) for case, shape in (shapes | checked_shapes).items()}
    stressed = {
        f"{case}_{each.name}": {**cases[case], "stress_case": each.name}
        for case in checked_shapes or shapes
        for each in stresses
    }
    rules = SetRules(
        "Write a class Model with the arguments, parameters and buffers of the reference's.",
        tolerance=floor_for(*(each["rtol"] for each in stated.values())),
        solutions=tuple(folder.glob("solution.py")),
        forbidden=tuple(settings.forbidden or ()),
        scored_cases=tuple(shapes or [MAIN_CASE]),
        home_cases=tuple(stressed),
        input_constants=("stress_case",),
        peak_ms=_times_at_peak(settings, shapes, settings_path),
    )
    return make_problem(
        folder.name,
        path,
        texts[path] + _ADDED.format(tolerances=tolerances, scales=scales),
        texts,
        rules,
        description=settings.display_name,
        cases=cases | stressed,
        import_paths=(folder,),
    )


def _by_dtype(tolerances: Mapping[str, float | Tolerance]) -> dict[str, dict[str, float]]:
    return {
        name.removeprefix("torch."): vars(each if isinstance(each, Tolerance) else Tolerance(each, each))
        for name, each in tolerances.items()
    }


def _times_at_peak(settings: _Settings, shapes: Mapping[str, dict[str, Any]], path: Path) -> dict[str, float]:
    """Return each case's time at the peak rate of the problem's own GPU, if the checkout has that."""
    if not (settings.hardware and (peaks := peaks_of(path.parent, settings.hardware[0]))):
        return {}
    if settings.regime == "compute":
        name, per_ms = "flops_formula", peaks.peak_tflops_dense.get(settings.peak_tflops_key, 0) * 1e9
    else:
        name, per_ms = "bytes_formula", peaks.peak_bandwidth_gb_s * 1e6
    if not (per_ms and (formula := getattr(settings, name))):
        return {}
    try:
        return {
            case: float(eval(formula, {"__builtins__": {}}, shape)) / per_ms for case, shape in shapes.items()
        }
    except NameError:
        # Its benchmark.py takes further sizes from the reference.
        return {}
    except Exception as error:
        raise UsageError(
            f"{path}: the field `{name}` raised {error!r:.200}. Write it over the sizes in SHAPES."
        ) from None


def _shapes(path: Path, text: str) -> list[dict[str, Any]]:
    if not (names := assigned_in(path, text)).get("SHAPES"):
        raise UsageError(
            f"{path}: the list `SHAPES` is missing or empty. Write it as a plain list of shapes."
        )
    return checked(list[dict[str, Any]], names["SHAPES"], f"{path}, in SHAPES")


def _obstacle(reference: str, checker: str) -> str | None:
    if "torch.distributed" in reference:
        return "It needs several GPUs."
    if "def get_inputs" not in reference or re.search(r"\bsolution\.(?!Model\b|py\b)\w+\(", checker):
        return "It has its own protocol, beyond one call of Model."
    if checker and "check_correctness" not in checker:
        return "Its check.py grades by rules of its own, which the harness doesn't have."
    return None
