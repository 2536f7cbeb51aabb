"""The manual keeps up with the code."""

import ast
import dataclasses
import re

import pytest
from conftest import ROOT

from harness.policy import BuildPolicy, Limits, Policy, TimingPolicy
from harness.result import Build, Result, SideTiming, Timing

# Where each maker of a finding takes its code.
CODE_ARGUMENTS = {"Stop": 1, "Fault": 1, "Finding": 0, "Mismatch": 0, "add": 0, "rejection": 1, "require": 2}


def quoted_in(page):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text()))))


def finding_codes():
    for path in ROOT.glob("harness/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            name = isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", None))
            if name in CODE_ARGUMENTS and len(node.args) > max(1, CODE_ARGUMENTS[name]):
                code = node.args[CODE_ARGUMENTS[name]]
                choices = [code.body, code.orelse] if isinstance(code, ast.IfExp) else [code]
                yield from (choice.value for choice in choices if isinstance(choice, ast.Constant))


def test_every_finding_code_is_listed():
    codes = set(finding_codes())
    assert len(codes) > 50
    assert codes - quoted_in("checks.md") == set()


@pytest.mark.parametrize(
    ("page", "kinds"),
    [
        ("results.md", (Result, Build, Timing, SideTiming)),
        ("policies.md", (Policy, BuildPolicy, TimingPolicy, Limits)),
    ],
)
def test_every_field_is_listed(page, kinds):
    fields = {field.name for kind in kinds for field in dataclasses.fields(kind)}
    assert fields - {"name", "hash"} - quoted_in(page) == set()
