"""The kernel languages beside CUDA and C++."""

import re
from collections.abc import Iterable

# By the module that a solution imports.
LANGUAGES = {
    "triton": "Triton",
    "cutlass": "CuTe DSL",
    "tilelang": "TileLang",
    "helion": "Helion",
    "cupy": "CuPy",
    "cuda.bindings": "NVRTC",
    "cuda.tile": "cuTile",
    "tvm_ffi": "TVM FFI",
}
# How those compilers name the kernel of a function.
_KERNEL_NAME = r"(_helion_|kernel_cutlass_)?({})(_kernel(_\d+)?)?(?(1)\w*)"


def languages_in(texts: Iterable[str]) -> list[str]:
    statements = re.findall(
        r"(?m)(?:^|;)\s*(?:import|from)\s+([\w.]+(?:(?: as \w+)?, *[\w.]+)*)", "\n".join(texts)
    )
    imported = re.findall(r"[\w.]+", " ".join(statements))
    return [name for name in LANGUAGES.values() if name in map(language_of, imported)]


def uses_triton(texts: Iterable[str]) -> bool:
    return "Triton" in languages_in(texts)


def language_of(module: str) -> str | None:
    return next((name for top, name in LANGUAGES.items() if f"{module}.".startswith(f"{top}.")), None)


def own_kernel_names(texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for the kernels that are compiled at run time from a solution's functions."""
    names = re.findall(
        r"""\b(?:def|void)\s+(\w+)|\w+Kernel\((?s:.*?)["'](\w+)["']\s*[,)]""", "\n".join(texts)
    )
    return re.compile(_KERNEL_NAME.format("|".join({first or second for first, second in names}) or "(?!)"))
