"""The manual keeps up with the code, and its examples work."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import DOUBLING, ROOT, run, solution_source

from harness.correctness.agreement import RULES
from harness.results.codes import Code, Kind
from harness.results.schema import Build, Result, SideTiming, Timing
from harness.spec.policy import BuildPolicy, CallTimeout, Limits, Policy, TimingPolicy
from harness.spec.problem import ProblemSettings, VariationSettings

DOCS = ROOT / "docs"


def findings_tables():
    text = ""
    for kind in Kind:
        headers = ["Code", "Meaning", "Remedy"][: 2 if kind is Kind.NOTE else 3]
        rows = [
            [f"`{code}`", code.meaning, code.remedy][: len(headers)] for code in Code if code.kind is kind
        ]
        lines = (f"| {' | '.join(row)} |\n" for row in (headers, ["---"] * len(headers), *rows))
        text += f"\n## {kind.value}\n\n{''.join(lines)}"
    return text


def test_the_table_of_finding_codes_matches_their_declarations():
    page = (DOCS / "findings.md").read_text()
    assert page[page.index("\n## ") :] == findings_tables()


def test_the_rules_are_listed_in_their_order():
    section = (DOCS / "checks.md").read_text().split("| Rule |")[1].split("\n\n")[0]
    assert re.findall(r"(?m)^\| `(\w+)`", section) == [rule.name for rule in RULES]


@pytest.mark.parametrize(
    ("page", "kinds"),
    [
        ("results.md", (Result, Build, Timing, SideTiming)),
        ("policies.md", (Policy, BuildPolicy, TimingPolicy, Limits, CallTimeout)),
        ("problems.md", (ProblemSettings, VariationSettings)),
    ],
)
def test_every_field_is_listed(page, kinds):
    quoted = " ".join(code for _, code in re.findall(r"(?s)(`+)(.+?)\1", (DOCS / page).read_text()))
    fields = {field.name for kind in kinds for field in dataclasses.fields(kind)}
    assert fields - {"name", "hash", "traces_kernels", "file_hash"} - set(re.findall(r"\w+", quoted)) == set()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def follow(text, folder):
    """Do what a page says, and yield each command's outcome with the output that the page shows for it.

    A Python or YAML block is saved under, and a diff is applied to, the last file that the page has named.
    """
    file = done = None
    for prose, language, block in re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", text):
        if named := re.findall(r"`(\S+\.(?:py|yaml))`:\s*$", prose):
            file = folder / named[0]
        if language in ("python", "yaml"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block)
        elif language == "diff":
            old, new = (re.sub(r"(?m)^.", "", re.sub(rf"(?m)^\{sign}.*\n", "", block)) for sign in "+-")
            assert file.read_text().count(old) == 1
            file.write_text(file.read_text().replace(old, new))
        elif block.startswith("kernel-harness"):
            done = run(folder, *block.split()[1:])
        elif language == "text":
            yield done, block


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    steps = list(follow((DOCS / "tutorial.md").read_text(), tmp_path))
    assert [done.returncode for done, _ in steps] == [0, 0, 1]
    for done, shown in steps:
        # The lines that hold no time, seed or processor's name.
        lasting = re.findall(
            r"(?m)^ \w+ +leaky · \S+|^  (?:error|probes:) .*|^Handle .*|^1 \w+ on the CPU\.$", shown
        )
        assert lasting
        assert all(line in done.stdout for line in lasting), done.stdout


@pytest.mark.slow
def test_a_check_a_rule_and_a_target_can_be_added_as_shown(tmp_path, write):
    for name in ("harness", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    page = (DOCS / "architecture.md").read_text()
    assert list(follow(page[page.index("## Adding a check") :], tmp_path)) == []
    write("twice.py", DOUBLING.replace("x * 2", "x * 2, (x > 0).char()"))
    body = "assert torch.tensor(1e-30) * 1e-10 == 0\nreturn x + x + (x == 0), (x > 0).char() + 1"
    write("mine.py", solution_source(body))
    flags = "-m harness --problem twice.py --solution mine.py --policy quick --device flushed --json"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, *flags.split()], cwd=tmp_path, env=environment, capture_output=True
    )
    result = json.loads(done.stdout)
    assert (result["device"]["type"], result["status"]) == ("flushed", "incorrect")
    assert result["findings"][0]["message"].startswith("With inputs of all zeros")
    assert result["admitted_by"] == {"one_step": ["output[1]"]}
