"""Outputs must have the reference's structure, shapes, dtypes and devices."""

import math

from harness.checks.pattern import listed
from harness.checks.tolerance import FLOORS, Tolerance
from harness.discretion import sensitive
from harness.result import Stop
from harness.worker.side import Entry, Reply


def check_structure(expected: Reply, actual: Reply) -> None:
    """A tuple and a list count as alike, since a C++ vector can only become a list."""
    wanted, given = (_outputs(reply) for reply in (expected, actual))
    for path, entry in given.items():
        if entry.subclass:
            message = (
                f"{path} is a {entry.subclass}, a subclass of Tensor, which could put off its work until"
                " after the clock stops. Return a plain tensor."
            )
            raise Stop("invalid", "lazy_output", message)
    if wanted.keys() != given.keys():
        raise Stop(
            "incorrect",
            "structure_mismatch",
            f"The solution returns {listed(given)} where the reference returns {listed(wanted)}.",
        )
    for path, entry in wanted.items():
        _check_entry(path, entry, given[path])
    if expected.tensors.keys() & wanted.keys() - actual.tensors.keys():
        raise Stop(
            "incorrect",
            "structure_mismatch",
            "The solution's outputs and state take more room than the reference's.",
        )


def _outputs(reply: Reply) -> dict[str, Entry]:
    return {path: entry for path, entry in reply.entries.items() if path.startswith("output")}


def _check_entry(path: str, wanted: Entry, given: Entry) -> None:
    if wanted.placement is None or given.placement is None:
        if _kind(wanted) != _kind(given):
            raise Stop(
                "incorrect",
                "structure_mismatch",
                f"{path} is {_kind(given)} where the reference's is {_kind(wanted)}.",
            )
        if not _same_value(wanted.value, given.value):
            raise Stop(
                "incorrect",
                "value_mismatch",
                f"{path} is wrong: it is {given.value!r:.100}"
                + sensitive(f" where the reference's is {wanted.value!r:.100}")
                + ".",
            )
        return
    for aspect, theirs, ours in (
        ("shape", list(given.placement.shape), list(wanted.placement.shape)),
        ("dtype", given.placement.dtype, wanted.placement.dtype),
        ("device", given.device, wanted.device),
    ):
        if theirs != ours:
            raise Stop(
                "incorrect",
                f"{aspect}_mismatch",
                f"{path} has {aspect} {theirs} where the reference's has {ours}.",
            )


def _kind(entry: Entry) -> str:
    name = "Tensor" if entry.placement else entry.object or type(entry.value).__name__
    return "None" if name == "NoneType" else f"a {'list' if name == 'tuple' else name}"


def _same_value(wanted: object, given: object) -> bool:
    if isinstance(wanted, float) and isinstance(given, float):
        return math.isclose(wanted, given, rel_tol=Tolerance.of(FLOORS["fp32"]).worst) or (
            math.isnan(wanted) and math.isnan(given)
        )
    return wanted == given
