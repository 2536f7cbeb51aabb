"""Users' files, compilers' output and C++ text."""

import contextlib
import dataclasses
import gc
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from conftest import DOUBLING, stored_result
from hypothesis import given
from hypothesis import strategies as st

from harness.build import diagnostics, locate
from harness.build.slim import scan
from harness.errors import CorruptResultError, UsageError
from harness.results.schema import Result, to_json_value
from harness.results.storage import parse_result, read_result
from harness.spec import catalog
from harness.spec.formats import load_problem, load_solution
from harness.spec.policy import Policy, load_policy
from harness.spec.problem import parse_value, problem_from_text
from harness.spec.replies import extract_code
from harness.spec.sources import MAX_SOURCE_BYTES, read_text

KEYS = "timing build trials checks mode timeout cases variations skip backward size fixed_inputs".split()  # noqa: SIM905
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
trees = st.recursive(
    plain,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)
words = st.from_regex(r"x[a-z]{1,6}", fullmatch=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("parsing")
    (made / "model.py").write_text("size = 1")
    return made


@given(trees)
def test_any_yaml_loads_or_is_refused_clearly(folder, tree):
    (folder / "problem.yaml").write_text(yaml.safe_dump(tree))
    with contextlib.suppress(UsageError):
        assert load_policy(folder / "problem.yaml").trials > 0
    with contextlib.suppress(UsageError):
        assert "main" in load_problem(folder).cases


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("trails: 2", "Did you mean 'trials'?"),
        ("timing: {mdoe: eval}", "'timing.mode'?"),
        ("trials: 1.5", "whole number"),
        ("trials: 0", "`trials` must be a positive number, not 0"),
        ("trials: yes", "must be a number, not 'True'"),
        ("timeout: .inf", "finite number"),
        ("timing: fast", "`timing` must be a section"),
        ("timing: {enabled: 1}", "`timing.enabled` must be true or false"),
        ("checks: memory", "`checks` must be a list"),
        ("checks: [memroy]", "Did you mean 'memory'?"),
        ("name: mine", "Unknown policy key 'name'"),
        ("- trials", "must be a section"),
        ("a: [", "not valid YAML"),
        ("trials: 2\ntrials: 3", "'trials' is given twice"),
        ("[" * 99, "limit of 32 levels"),
        ("a: &a [*a]", "limit of 10,000 values"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "10,000 values",
        ),
    ],
)
def test_a_bad_policy_names_its_fault(write, text, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        load_policy(write("policy.yaml", text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("csaes: {}", "Did you mean 'cases'?"),
        ("cases: [small]", "`cases` must be a section"),
        ("cases: {small: 3}", "`cases.small` must be a section"),
        ("cases: {small: {sise: 3}}", "Did you mean 'size'?"),
        ("cases: {main: {size: 3}}", "another name"),
        ("backward: 1", "true or false"),
        ("variations: {skip: [sing]}", "Did you mean 'sign'?"),
        ("variations: {fixed_inputs: [x]}", "Each item of `variations.fixed_inputs` must be a whole number"),
    ],
)
def test_a_bad_problem_yaml_names_its_fault(folder, text, words):
    (folder / "problem.yaml").write_text(text)
    with pytest.raises(UsageError, match=re.escape(words)):
        load_problem(folder)


@pytest.mark.parametrize(
    ("name", "value"), [("seed", "1"), ("seed", True), ("stages", {"total": "1"}), ("status", "fine")]
)
def test_a_field_of_the_wrong_type_makes_a_result_corrupt(folder, name, value):
    (folder / "result.json").write_text(json.dumps({**json.loads(stored_result().to_json()), name: value}))
    with pytest.raises(CorruptResultError, match=name):
        read_result(folder / "result.json")


@given(
    st.lists(st.sampled_from(["Here it is:", "", "It's `fast`.", "```cpp\nint x;\n```"]), max_size=4),
    st.sampled_from(["```", "```python", "~~~~"]),
    st.booleans(),
)
def test_fenced_code_keeps_its_lines(prose, fence, closed):
    code = "import torch\nclass ModelNew: pass"
    text = "\n".join([*prose, fence, code, *[fence.rstrip("python "), "Enjoy!"] * closed])
    found = extract_code(text).source
    assert found.strip() == code
    assert found.split("\n").index("import torch") == text.split("\n").index("import torch")


def test_python_that_mentions_a_fence_is_left_alone():
    source = 'NOTE = """\n```\nclass ModelNew: pass\n```\n"""\n'
    assert extract_code(source).source == source


@given(st.sampled_from([field.name for field in dataclasses.fields(Result)]), trees)
def test_a_stored_result_is_read_whole_or_called_corrupt(folder, name, value):
    original = stored_result()
    (folder / "result.json").write_text(json.dumps({**json.loads(original.to_json()), name: value}))
    with contextlib.suppress(CorruptResultError):
        read = read_result(folder / "result.json")
        assert dataclasses.replace(read, **{name: getattr(original, name)}) == original


@given(st.data(), st.one_of(trees, st.sampled_from(["\udcff", "1.5", 2.0, 10**30, float("inf")])))
def test_a_result_reads_the_same_as_written_and_indented(data, value):
    def outcome(indent):
        try:
            return repr(parse_result(json.dumps(stored, indent=indent).encode()))
        except CorruptResultError as error:
            return str(error)

    path = min((catalog.SHIPPED / "results/h100").glob("softmax-triton-*.json"))
    part = stored = json.loads(path.read_bytes())
    while True:
        key = data.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part))))
        if not (part[key] and isinstance(part[key], dict | list)):
            break
        part = part[key]
    part[key] = value
    assert outcome(None) == outcome(1)


def test_yaml_reads_as_it_looks(write):
    assert load_policy(write("policy.yaml", "trials:\u00a0010")).trials == 10


@pytest.mark.parametrize("name", ["problem.yml", "Problem.YAML"])
def test_settings_are_found_under_the_names_that_editors_give_them(write, name):
    write("model.py", "size = 1")
    problem = load_problem(write(name, "cases: {large: {size: '64'}}").parent)
    assert problem.constants("large", {}) == {"size": 64}


def test_settings_that_were_saved_as_text_are_not_passed_over(write):
    write("model.py", "size = 1")
    with pytest.raises(UsageError, match=re.escape("Rename it to problem.yaml")):
        load_problem(write("problem.yaml.txt", "backward: true").parent)


@given(st.integers(1, 10**6), st.sampled_from(["{}", "'{}'", "{}.0", "0{}", "{}e0", "{:_}", "{:e}"]))
def test_a_number_reads_the_same_however_it_is_typed(folder, number, form):
    (folder / "policy.yaml").write_text(f"trials: {form.format(number)}\ntimeout: {form.format(number)}")
    policy = load_policy(folder / "policy.yaml")
    assert repr((policy.trials, policy.timeout)) == repr((number, float(number)))


policies = st.fixed_dictionaries(
    {},
    optional={
        "trials": st.integers(2, 4),
        "timeout": st.sampled_from([60, 120, 120.0]),
        "checks": st.lists(st.sampled_from(["memory", "cases"])),
        "timing": st.fixed_dictionaries({}, optional={"enabled": st.booleans()}),
        "call_timeout": st.sampled_from([None, {}, {"floor": 20}, {"floor": 5}]),
    },
)


@given(policies, policies)
def test_two_policies_have_one_hash_if_they_mean_the_same(folder, first, second):
    texts = {
        "first": yaml.safe_dump(first),
        "retyped": "# A comment.\n" + json.dumps({"precision": "fp32", **dict(reversed(first.items()))}),
        "second": yaml.safe_dump(second),
    }
    hashes, meanings = [], []
    for name, text in texts.items():
        (path := folder / f"{name}.yaml").write_text(text)
        hashes.append((policy := load_policy(path)).hash)
        meanings.append(dataclasses.replace(policy, name="", hash="", checks=set(policy.checks)))
    assert hashes[0] == hashes[1]
    assert (hashes[0] == hashes[2]) == (meanings[0] == meanings[2])


def test_strict_spells_out_the_defaults():
    assert dataclasses.replace(catalog.find_policy("strict"), hash="") == Policy()


@given(
    st.lists(st.text("aé字 #", max_size=8), max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_text_reads_the_same_however_it_was_saved(folder, lines, encoding, newline):
    (folder / "saved.py").write_bytes(newline.join(lines).encode(encoding))
    assert read_text(folder / "saved.py") == "\n".join(lines)


def test_windows_1252_is_read(folder):
    (folder / "saved.py").write_bytes("# café, 5 €".encode("cp1252"))
    assert read_text(folder / "saved.py") == "# café, 5 €"


def test_a_source_has_a_size_limit(write):
    with pytest.raises(UsageError, match="1 MiB"):
        load_solution(write("huge.py", "#" * (MAX_SOURCE_BYTES + 1)))


def test_a_solutions_hash_covers_the_sources_that_it_names(write):
    path, hashes = write("solution.py", "source = open('kernels.cu').read()"), set()
    write("kernels.cu", '#include "tools.cuh"')
    for text in ("int a;", "int b;"):
        write("tools.cuh", text)
        hashes.add(load_solution(path).hash)
    assert len(hashes) == 2


@given(
    st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.tuples(st.integers(), st.integers())
    | words
)
def test_a_constant_reads_as_it_is_typed(value):
    assert parse_value(str(value)) == value


@given(trees)
def test_a_result_is_strict_json(tree):
    text = Result(settings={"constants": tree}).to_json()
    assert json.loads(text, parse_constant=pytest.fail)["settings"]["constants"] == to_json_value(tree)


def test_a_result_holds_what_json_has_no_word_for():
    result = Result(settings={"a": (float("inf"), {1})}, dependencies={"caf\udce9.csv": "0"})
    stored = json.loads(result.to_json())
    assert (stored["settings"], stored["dependencies"]) == ({"a": [None, "{1}"]}, result.dependencies)


@given(
    st.text("ab/ é", min_size=1, max_size=12).map(lambda name: f"x{name}.cu"),
    st.integers(1, 9999),
    words,
    st.sampled_from(["{}({}): error: {}", "{}:{}:3: error: {}"]),
)
def test_errors_of_both_compilers_are_read(file, line, message, form):
    (error,) = diagnostics.parse_errors(
        f"{file}(1): warning #177-D: unused\n{form.format(file, line, message)}\n  code\n  ^\n"
    )
    assert (error.file, error.line, error.message) == (file, line, message)


def test_a_source_cannot_pose_as_a_failure_of_the_machine():
    assert (
        diagnostics.environment_failure('a.cu(1): error: expected a ";"\n  puts("out of memory")\n') is None
    )


@given(
    st.lists(st.sampled_from(["}", "int a = 1;", "f(x);", "", "return;"]), min_size=1, max_size=20), st.data()
)
def test_a_line_is_found_among_identical_lines(lines, data):
    lines = [*lines, "int last;"]
    position = data.draw(st.sampled_from([number for number, line in enumerate(lines) if line]))
    text = "import torch\nsource = '''\n" + "\n".join(f"    {line}" for line in lines) + "\n'''"
    assert locate.find_line(lines, position, {Path("a.py"): text}) == (Path("a.py"), position + 2)


@given(
    words,
    st.sampled_from(
        [
            "int {};",
            "const T* {}(int y) {{ int z; }}",
            "struct {} : Base {{ int z; }};",
            "using {} = Base;",
            "typedef int (*{})(int y);",
            "enum {{ {} = 1 }};",
        ]
    ),
)
def test_the_scanner_finds_the_declared_name_alone(name, form):
    text = scan.without_comments(f"/* {{ */ namespace other {{ char c = '}}'; }}\n{form.format(name)}")
    assert set().union(*map(scan.names, scan.statements(text, ()))) - {"int"} == {"other", name}


def test_threads_may_read_problems_at_once():
    def read(depth):
        return read(depth - 1) if depth else problem_from_text(DOUBLING * 20, Path("p.py")).hash

    def let_others_run(*_):
        time.sleep(1e-4)

    # A collection in the middle of a parse lets in another thread, whose stack has another depth.
    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(read, range(40)))) == 1
    finally:
        gc.callbacks.remove(let_others_run)
