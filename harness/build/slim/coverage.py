"""Decides, before compiling, whether the slim headers mean the same to a source as the real ones."""

import re
from collections.abc import Iterator, Sequence

from harness.build.protocol import INCLUDE_FLAG
from harness.build.slim import skeleton
from harness.build.slim.index import MACROS
from harness.build.slim.unit import INCLUDE, TranslationUnit

# Flags that leave the meaning of torch's headers alone.
_PLAIN_FLAG = re.compile(
    r"-O\w*|-g\d?|-G|-w|-W(all|extra|no-[\w-]+)|-[DU]\w+(=\S*)?|-l\w+"
    r"|-m(arch|tune)=\S+|-m(avx|sse|fma|f16c|bmi|64)\S*"
    r"|-f(no-)?(openmp(-simd)?|fast-math|unroll-loops|PIC|math-errno|trapping-math|tree-vectorize|strict-aliasing"
    r"|finite-math-only|unsafe-math-optimizations|associative-math|diagnostics-color\S*)|-ffp-contract=\w+|-pthread"
    r"|--?(use_fast_math|lineinfo|generate-line-info|restrict|expt-[\w-]+|extended-lambda|extra-device-vectorization"
    r"|resource-usage|res-usage|allow-unsupported-compiler)"
    r"|--?(gencode|generate-code|arch|gpu-architecture|code|maxrregcount|fmad|ftz|prec-div|prec-sqrt|threads"
    r"|Xptxas|ptxas-options|diag-suppress)[= ]\S+"
)
_VALUE_FLAG = re.compile(
    r"(?<!\S)(--?(?:gencode|generate-code|arch|code|maxrregcount|threads|Xptxas|ptxas-options)) +"
)
# It only hides parts of Python.h, which a slim build uses as it is.
_PYTHON_SWITCH = "Py_LIMITED_API"
# Where a qualified name is looked up, in order, through torch's using-directives.
_LOOKUP = {"torch": ("torch", "at", "c10"), "at": ("at", "c10"), "at::cuda": ("at::cuda", "c10::cuda")}


def flag_stock_reason(flags: Sequence[str], standard: str) -> str | None:
    """Return why these flags need the real headers, if they do. `standard` is torch's own -std flag."""
    joined = re.sub(
        r"(-Xcompiler|--compiler-options)[= ]+(\S+)",
        lambda found: found[2].replace(",", " "),
        # The headers that those folders hold are inspected one by one.
        INCLUDE_FLAG.sub("", " ".join(flags)),
    )
    for flag in _VALUE_FLAG.sub(r"\1=", joined).replace("'", "").replace('"', "").split():
        if not (_PLAIN_FLAG.fullmatch(flag) or flag in (standard, f"-{standard}", "-std=c++20")):
            return f"the flag {flag} may change what torch's headers mean"
    return None


def stock_reason(unit: TranslationUnit, flags: Sequence[str]) -> str | None:
    """Return why this source needs the real headers, if it does."""
    for name in unit.heavy_includes:
        is_verbatim = unit.index.spellings[name] in unit.verbatim_files
        if not (is_verbatim or name.startswith(("torch/", "ATen/", "c10/", "pybind11/"))):
            return f"the slim headers don't cover <{name}>"
    for macro in _early_macros(unit, flags):
        if macro != _PYTHON_SWITCH and (macro != macro.upper() or macro in unit.index.capitals):
            return f"the macro {macro} is defined ahead of torch's headers, which may use that word"
    has_binder = unit.index.spellings.get("torch/python.h") in unit.real_files
    if has_binder and _PYTHON_SWITCH in _early_macros(unit, flags):
        return f"pybind11 may not compile under {_PYTHON_SWITCH}"
    code = re.sub(r"\bnamespace\s+py\s*=\s*pybind11\s*;", "", unit.code)
    if opened := re.search(r"\bnamespace\s+(?:\w+\s*=\s*)?(?:::)?(torch|at|c10|pybind11|py)\b", code):
        return f"the source opens the namespace {opened[1]}"
    if not has_binder and unit.words & {"PYBIND11_MODULE", "pybind11"} & (unit.real[""] | unit.real[MACROS]):
        return "the slim headers cover pybind11 only through <torch/extension.h>"
    if gap := next(_gaps(unit), None):
        return f"the slim headers don't cover {gap}"
    return None


def _early_macros(unit: TranslationUnit, flags: Sequence[str]) -> Iterator[str]:
    yield from re.findall(r"(?<!\S)-D(\w+)", " ".join(flags))
    seen: set[str] = set()
    last_new_include = 0
    for include in INCLUDE.finditer(unit.text):
        if unit.is_heavy(include[1]) and unit.index.spellings[include[1]] not in seen:
            seen |= unit.index.closure([include[1]])
            last_new_include = include.start()
    yield from re.findall(r"#\s*define\s+(\w+)", unit.text[:last_new_include])


def _gaps(unit: TranslationUnit) -> Iterator[str]:
    real, slim = unit.real, unit.slim
    tested = set(re.findall(r"(?:#\s*ifn?def|defined)[\s(]+(\w+)", unit.code))
    yield from sorted((real[MACROS] - slim[MACROS]) & ((unit.words - unit.own_macros) | tested))
    python = {word for word in unit.words if word.startswith(("Py", "_Py", "THP"))}
    yield from sorted((real[""] - slim[""]) & (unit.own_globals | unit.called | python))
    for scope in ("at", "c10"):
        yield from sorted(f"{scope}::{name}" for name in (real[scope] - slim[scope]) & unit.overloaded)
    yield from sorted("::".join(chain) for chain in unit.qualified if not _resolves_alike(unit, chain))


def _resolves_alike(unit: TranslationUnit, chain: tuple[str, ...]) -> bool:
    if chain[0] == "kh":
        return False
    if chain[0] in ("py", "pybind11"):
        return len(chain) == 2 and chain[1] in skeleton.PYBIND_NAMES
    scope = chain[0]
    for name in chain[1:]:
        if scope not in skeleton.SCOPES:
            return name not in ("impl", "headeronly") and not scope.endswith(("::headeronly", "::detail"))
        candidates = _LOOKUP.get(scope, (scope,))
        real_home = next((home for home in candidates if name in unit.real[home]), None)
        in_slim = (
            any(name in unit.slim[home] for home in candidates)
            or f"{real_home}::{name}" in skeleton.NAMESPACES
        )
        if in_slim != (real_home is not None):
            return False
        if real_home is None:
            return True
        scope = f"{real_home}::{name}"
    return True
