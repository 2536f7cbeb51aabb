"""A batch file gives the same entries however it was saved."""

import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.batch.entries import find_entries, left_out, load_entry
from harness.errors import UsageError
from harness.spec.problem import problem_from_text

CODES = ["x = 'é'\n", "y = '\u2028'\n"]
LAYOUTS = [
    lambda records: "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records),
    lambda records: "\n \n" + "\n\n".join(map(json.dumps, records)),
    lambda records: json.dumps(records, indent=1),
    json.dumps,
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("batch") / "run.jsonl"


def read(file):
    return [(entry.problem, load_entry(file, entry, None).source) for entry in find_entries(file)]


@given(
    st.sampled_from(LAYOUTS),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([str, str.upper, lambda key: key.title().replace("_", ""), " {} ".format]),
    st.sampled_from([int, str, float, " 0{}".format]),
)
def test_every_form_gives_the_same_entries(file, layout, encoding, newline, key, number):
    records = [
        {key("level"): number(2), key("problem_id"): number(7), key("kernel_code"): code} for code in CODES
    ]
    file.write_bytes(layout(records).replace("\n", newline).encode(encoding))
    assert read(file) == [("level2/7", code) for code in CODES]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[{"problem": "a", "code": ""},', "not valid JSON"),
        ('{"problem": "a", "code": "", "code": "x"}', "'code' is given twice"),
        ('{"Problem": "a", "PROBLEM": "b", "code": ""}', "both 'Problem' and 'PROBLEM'"),
        ('{"level": "1,5", "problem_id": 1, "code": ""}', '"level" must be a whole number'),
        ('{"problem": "a", "completion": "x"}', 'has "code"'),
        ('{"solutions": []}', 'needs "problem"'),
        ('{\n  "problem": "a",\n  "code": ""\n}', "Put each record on one line"),
        ('{"problem": "a", "code": "# é"}', "Save the file as UTF-8"),
        ('[{"problem": "a", "code": "# é"}]', "Save the file as UTF-8"),
        ("[" * 100_000, "limit of 32 levels"),
        ('{"id": ' * 33 + "1" + "}" * 33, "limit of 32 levels"),
        ('{"id": ' * 32 + "1" + "}" * 32, 'needs "problem"'),
        ("", "holds no solution"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_names_its_fault(file, text, words):
    file.write_text(text, "cp1252")
    with pytest.raises(UsageError, match=re.escape(words)):
        read(file)


@pytest.mark.parametrize("broken", [b'{"problem": ', b'{"problem": "\xc3', b"Results"])
def test_a_broken_first_line_costs_only_itself(file, broken):
    file.write_bytes(broken + b'\n{"problem": "a", "code": ""}\n')
    assert [(entry.label, entry.problem) for entry in find_entries(file)] == [("line1", ""), ("line2", "a")]


@pytest.mark.parametrize("before", ["", '{"problem": "a", "code": ""}\n'])
def test_an_endless_line_is_refused_without_being_read(file, before):
    file.write_text(before + '{"code": "')
    os.truncate(file, 4 << 30)
    with pytest.raises(UsageError, match="over the limit of 8 MiB"):
        find_entries(file)
    file.unlink()


def test_an_array_has_a_size_limit(file):
    file.write_text("[")
    os.truncate(file, 4 << 30)
    with pytest.raises(UsageError, match="over 256 MiB"):
        find_entries(file)
    file.unlink()


def test_a_long_line_costs_only_itself(file):
    file.write_text(json.dumps({"problem": "a", "code": "#" * (9 << 20)}) + '\n{"problem": "b", "code": ""}')
    assert [(entry.label, entry.problem) for entry in find_entries(file)] == [("line1", ""), ("line2", "b")]


def test_candidates_are_told_from_helpers_by_what_they_define_and_import(write, tmp_path):
    model = "class ModelNew: pass"
    files = {
        "v1": f"import torch, os, helper as h\nfrom _base import *\n{model}",
        "_v2": model,
        "_base": model,
    }
    for name, text in {**files, "helper": "# for ModelNew", "prose": "No idea.", "old/v0": model}.items():
        write(f"{name}.py", text)
    problem = problem_from_text("", tmp_path / "problem.py")
    entries = find_entries(tmp_path, problem)
    assert [entry.label for entry in entries] == ["_v2.py", "prose.py", "v1.py"]
    assert left_out(tmp_path, entries, problem) == ["_base.py", "helper.py", "old/v0.py"]
