"""Floating-point arithmetic, comparisons and conversions.

Approximate instructions are computed exactly.
"""

import re
from collections.abc import Callable, Sequence

from harness.emulator.instructions.integers import COMPARISONS, Handler, clamped, combined, set_predicates
from harness.emulator.operands import Operands
from harness.emulator.ptx import UnsupportedError, bits_of

# `{f}` is the suffix of the C function for floats.
_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rcp": "1 / {0}",
    "neg": "-{0}",
    "rsqrt": "1 / __builtin_sqrt{f}({0})",
    "copysign": "__builtin_copysign{f}({1}, {0})",
    **dict.fromkeys(("fma", "mad"), "__builtin_fma{f}({0}, {1}, {2})"),
    # C leaves the order of the two zeros open.
    "min": "{0} == {1} && __builtin_signbit({1}) ? {1} : {0} == {1} ? {0} : __builtin_fmin{f}({0}, {1})",
    "max": "{0} == {1} && __builtin_signbit({0}) ? {1} : {0} == {1} ? {0} : __builtin_fmax{f}({0}, {1})",
    **{name: f"__builtin_{name}{{f}}({{0}})" for name in ("sqrt", "sin", "cos", "tanh")},
    "abs": "__builtin_fabs{f}({0})",
    "lg2": "__builtin_log2{f}({0})",
    "ex2": "__builtin_exp2{f}({0})",
}
# This one multiplies by a reciprocal, which is zero for the largest divisors.
_APPROXIMATE_DIVISION = "{0} / (__builtin_fabsf({1}) > 0x1p126f ? {1} * __builtin_inff() : {1})"
_TESTS = {
    "finite": "isfinite({0})",
    "infinite": "isinf({0}) != 0",
    "notanumber": "isnan({0}) != 0",
    "number": "isnan({0}) == 0",
}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_DIRECTED = ("rz", "rm", "rp", "rna")
_KNOWN = {*_DIRECTED, *_TO_WHOLE, "rn", "ftz", "approx", "full", "sat", "relu", "NaN", "satfinite"}


def is_float(kind: str) -> bool:
    return bool(re.match(r"b?f|tf|e", kind))


def format_of(kind: str) -> str:
    return f"KH_{kind.removesuffix('x2').upper()}"


def lanes_of(kind: str, value: str) -> list[str]:
    """Return the number that a register holds, or its two numbers, as C floats."""
    if kind in ("f32", "f64") or not is_float(kind):
        return [value]
    shifts = (0, bits_of(kind) // 2) if kind.endswith("x2") else (0,)
    if kind.startswith("bf16"):
        return [f"((f64)((r32){{.u = (u32){value} >> {shift} << 16}}).f)" for shift in shifts]
    return [f"kh_decode({value} >> {shift}, {format_of(kind)})" for shift in shifts]


def packed(kind: str, values: Sequence[str], rounding: str | None = None, saturates: bool = False) -> str:
    """Return the contents of a register that holds these numbers, rounded to its type."""
    mode = f"KH_{(rounding or 'rn').upper()}"
    if kind in ("f32", "f64"):
        return values[0]
    parts = [f"kh_encode({each}, {format_of(kind)}, {mode}, {int(saturates)})" for each in values]
    return " | ".join(f"{part} << {number * bits_of(kind) // 2}" for number, part in enumerate(parts))


def _flushed(at: Operands, kind: str, values: Sequence[str]) -> list[str]:
    return [f"kh_flush({each})" if kind == "f32" and at.choice("ftz") else each for each in values]


def _evaluated(at: Operands, kind: str, formula: str, operands: Sequence[str]) -> str:
    """Return a formula's value. For a directed rounding, the host's own rounding is changed meanwhile."""
    suffix = "f" * (kind == "f32")
    if kind not in ("f32", "f64") or not (rounding := at.choice(*_DIRECTED)):
        return f"({formula.format(*operands, f=suffix)})"
    # Volatile, so that the compiler neither folds the operation nor moves it past the changes.
    held = "".join(f"volatile __auto_type in{number} = {each};" for number, each in enumerate(operands))
    value = formula.format(*(f"in{number}" for number in range(len(operands))), f=suffix)
    return (
        f"({{ {held} kh_set_rounding(KH_{rounding.upper()}); volatile {kind} out = {value};"
        " kh_set_rounding(KH_RN); out; })"
    )


def _finish(at: Operands, kind: str, values: Sequence[str]) -> str:
    if set(at.instruction.modifiers) - _KNOWN - set(at.types):
        raise UnsupportedError(str(at.instruction))
    values = _flushed(at, kind, values)
    if at.choice("sat"):
        values = [f"__builtin_fmin(__builtin_fmax({each}, 0), 1)" for each in values]
    if at.choice("relu"):
        values = [f"({each} <= 0 ? 0 : {each})" for each in values]
    return at.result(packed(kind, values, at.choice(*_DIRECTED), bool(at.choice("satfinite"))), kind)


def _arithmetic(at: Operands) -> str:
    kind, name = at.type, at.instruction.name
    if len(at.types) > 1 or (name in ("min", "max") and at.operands[3:]):
        raise UnsupportedError(str(at.instruction))
    formula = _APPROXIMATE_DIVISION if name == "div" and at.choice("approx") else _FORMULAS[name]
    if at.choice("NaN"):
        formula = f"{{0}} != {{0}} ? {{0}} : {{1}} != {{1}} ? {{1}} : {formula}"
    lanes = zip(*(lanes_of(kind, each) for each in _flushed(at, kind, at.sources())), strict=True)
    return _finish(at, kind, [_evaluated(at, kind, formula, lane) for lane in lanes])


def _comparison(relation: str) -> Callable[[str, str], str]:
    def test(first: str, second: str) -> str:
        unordered = f"__builtin_isunordered({first}, {second})"
        if relation in ("nan", "num"):
            return "!" * (relation == "num") + unordered
        plain = f"{first} {COMPARISONS[relation[:2]]} {second}"
        return (
            f"{unordered} || {plain}"
            if relation[2:]
            else f"!{unordered} && {plain}"
            if relation == "ne"
            else plain
        )

    return test


def _compare(at: Operands) -> str:
    operands = _flushed(at, at.type, [at.get(each, at.type) for each in at.operands[1:3]])
    sides = (lanes_of(at.type, each) for each in operands)
    relation = at.instruction.modifiers[0]
    if is_float(at.type):
        tests = list(map(_comparison(relation), *sides))
    else:
        tests = [f" {COMPARISONS[relation]} ".join(side[0] for side in sides)]
    if at.instruction.name == "setp":
        return set_predicates(at, *tests)
    kind, tests = at.types[0], [combined(at, each) for each in tests]
    if is_float(kind):
        return at.result(packed(kind, tests), kind)
    return at.result(
        f"{tests[0]} * 0xffffu | {tests[1]} * 0xffff0000u" if tests[1:] else f"-{tests[0]}", kind
    )


def _convert(at: Operands) -> str:
    target, source = at.types
    # Of two sources, the first goes into the upper half.
    values = [
        lane for each in reversed(_flushed(at, source, at.sources())) for lane in lanes_of(source, each)
    ]
    if whole := at.choice(*_TO_WHOLE):
        values = [f"__builtin_{_TO_WHOLE[whole]}({each})" for each in values]
    if is_float(target):
        return _finish(at, target, [_evaluated(at, target, "{0}", [each]) for each in values])
    in_range = (
        f"value > {-(2.0**31) if target[0] == 's' else -1.0} && value < {2.0**31}"
        if bits_of(target) >= 32
        else "0"
    )
    of_nan = f"1ul << {bits_of(target) - 1}" if 64 in (bits_of(source), bits_of(target)) else "0"
    result = at.result(
        f"{in_range} ? (s32)value : value != value ? {of_nan} : {clamped('value', target)}", target
    )
    return f"{{ f64 value = {values[0]}; {result} }}"


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_FORMULAS, _arithmetic),
    **dict.fromkeys(("setp", "set"), _compare),
    "testp": lambda at: at.result(
        f"__builtin_{_TESTS[at.instruction.modifiers[0]].format(*at.sources())}", "pred"
    ),
    "cvt": _convert,
}
