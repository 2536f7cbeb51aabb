"""On a call that the problem doesn't declare, a solution must be right or refuse."""

import dataclasses
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch
from conftest import BRIEF, codes, run, solution_source

from harness.batch.summary import Summary
from harness.errors import UsageError
from harness.probes import prober
from harness.report.replies import reply_to
from harness.report.repro import repro_script
from harness.spec.catalog import find_policy, policy_paths
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options
from harness.spec.policy import Policy, TimingPolicy
from harness.testing import assert_matches

pytestmark = pytest.mark.slow

UNTIMED = TimingPolicy(enabled=False)
PROBLEM = """
import torch
rows, columns = 16, 64
class Model(torch.nn.Module):
    def forward(self, x):
        return {}
def get_inputs():
    return [torch.randn(rows, columns{})]
"""
DOUBLED = PROBLEM.format("x * 2", "")
BY_EIGHTS = "out = torch.zeros_like(x)\nn = x.shape[1] // 8 * 8\nout[:, :n] = 2 * x[:, :n]\nreturn out"
AS_CONTIGUOUS = "return 2 * x.as_strided(x.shape, (x.shape[1], 1)) if 0 not in x.stride() else x + x"
KEPT = "return torch.mul(x, 2, out=kept.setdefault(x.shape, torch.empty(x.shape)))"
# By name: the solution, the kind that it fails, the words that say when, and the limit that excuses it.
FLAWS = {
    "a tail": (BY_EIGHTS, "size", "columns isn't a multiple of 8 (rows=1, ", "multiple_of: {columns: 8}"),
    "one block": (
        "return 2 * x * (torch.arange(x.shape[1]) < 256)",
        "size",
        "columns is over 256",
        "at_most: {columns: 256}",
    ),
    "no rows": ("return x * 2 if len(x) else x.new_zeros(1, 1)", "empty", "rows is 0", "skip: [empty]"),
    "many rows": (
        "return 2 * x * (torch.arange(len(x)) < 65535)[:, None]",
        "many",
        "rows is over 65,535",
        "at_most: {rows: 65535}",
    ),
    "strides": (AS_CONTIGUOUS, "layout", "input 0 is transposed (rows=2, columns=2)", "contiguous: true"),
    "an offset": (
        "return 2 * x.as_strided(x.shape, x.stride(), 0)",
        "alignment",
        "input 0 starts one element into",
        "skip: [alignment]",
    ),
    "a kept output": (KEPT, "sequence", "an output is kept", "reuses_output: true"),
}


@pytest.fixture
def released(verdict, write):
    def judged(forward, problem=DOUBLED, settings="", top="kept = {}", backward=False, **policy):
        write("twice/problem.yaml", settings)
        path, options = write("twice/model.py", problem).parent, Options("cpu", seed=1, backward=backward)
        return verdict(
            solution_source(forward, top), path, options, **{"probes": "fail", "timing": UNTIMED, **policy}
        )

    return judged


def kinds(result, outcome):
    return {each.kind for each in result.probes if each.outcome == outcome}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_failure_says_when_it_happens_and_which_limit_rules_it_out(released, flaw):
    forward, kind, words, limit = FLAWS[flaw]
    result = released(forward)
    assert (result.status, codes(result)[0]) == ("incorrect", "wrong_probe"), result.findings
    assert kind in kinds(result, "wrong")
    assert f"Wrong when {words}" in result.findings[0].message
    assert f"`{limit}`" in result.findings[0].message
    limited = released(forward, settings=f"limits: {{{limit}}}")
    assert limited.status == "pass", limited.findings


def test_a_right_solution_is_right_in_every_kind_that_a_cpu_has(released):
    result = released("return x + x")
    assert (result.status, result.deterministic) == ("pass", True)
    assert kinds(result, "right") == {"size", "empty", "many", "layout", "alignment", "sequence"}
    assert kinds(result, "skipped") == {"huge", "values"}


def test_a_refusal_passes_and_hides_no_size_that_gets_past_it(released):
    refusing = released(f"assert x.shape[1] % 8 == 0\n{BY_EIGHTS}")
    assert (refusing.status, "size" in kinds(refusing, "refused")) == ("pass", True), refusing.findings
    too_lax = released(f"assert x.shape[1] % 4 == 0\n{BY_EIGHTS}")
    assert "columns isn't a multiple of 8" in too_lax.findings[0].message


def test_strict_keeps_its_status_and_says_where_in_one_line(released):
    result = released(BY_EIGHTS, probes="warn")
    (finding,) = (each for each in result.findings if each.code == "wrong_probe")
    assert (result.status, finding.severity, finding.message.count("\n")) == ("pass", "warning", 0)
    assert "columns=7" in finding.message
    assert {"kind": "size", "call": "rows=3, columns=7", "outcome": "wrong"} in reply_to(result)["probes"]
    summary = Summary()
    for each in (
        result,
        released("return x + x"),
        released("return x"),
        released("return x + x", probes="none"),
    ):
        summary.add(each)
    assert summary.as_dict()["survive_probes"] == 0.5


def test_only_strict_and_release_probe_and_strict_keeps_its_hash():
    probing = {name: found.probes for name in policy_paths() if (found := find_policy(name)).probes != "none"}
    assert probing == {"strict": "warn", "release": "fail"}
    assert dataclasses.replace(find_policy("strict"), hash="") == Policy()


@pytest.mark.parametrize(("fault", "status"), [("os.abort()", "crash"), ("time.sleep(600)", "timeout")])
def test_a_crash_or_a_hang_is_one_wrong_probe(released, monkeypatch, fault, status):
    monkeypatch.setattr(prober, "_MIN_SECONDS", 2)
    forward, top = f"if x.shape == (1, 7): {fault}\nreturn x + x", "import os, time"
    result = released(forward, top=top, probes="warn")
    assert (result.status, [each.code for each in result.probes if each.outcome == "wrong"]) == (
        "pass",
        [status],
    )
    assert {"layout", "sequence", "empty"} <= kinds(result, "right")


def test_a_probe_that_doesnt_fit_is_skipped(released):
    result = released("if len(x) == 1: torch.empty(1 << 50)\nreturn x + x")
    assert result.status == "pass"
    assert any(each.kind == "size" and "memory" in (each.reason or "") for each in result.probes)


def test_a_call_that_the_reference_rejects_is_dropped(released):
    result = released(
        "return x.repeat(1, 1)[:, : x.shape[1] // 4 * 4] * 2",
        PROBLEM.format("x.unflatten(1, (-1, 4)).flatten(1) * 2", ""),
    )
    assert (result.status, "size" in kinds(result, "skipped")) == ("pass", True), result.findings


def test_a_reference_that_returns_nothing_for_no_rows_is_not_followed(released):
    result = released("return x + x", PROBLEM.format("x * 2 if len(x) else None", ""))
    assert (result.status, "empty" in kinds(result, "skipped")) == ("pass", True), result.findings


def test_a_constant_that_the_models_code_reads_keeps_its_value(released):
    result = released("return x / 64", PROBLEM.format("x / columns", ""))
    assert (result.status, "size" in kinds(result, "right")) == ("pass", True), result.findings


def test_a_constructors_size_is_probed_with_the_references_weights(verdict):
    problem = """
    import torch
    shape, features = (8, 32), 32
    class Model(torch.nn.Module):
        def __init__(self, inner, outer):
            super().__init__()
            self.layer = torch.nn.Linear(inner, outer)
        def forward(self, x):
            return self.layer(x)
    def get_inputs():
        return [torch.randn(shape)]
    def get_init_inputs():
        return [shape[1], features]
    """
    solution = """
    import torch
    class ModelNew(torch.nn.Module):
        def __init__(self, inner, outer):
            super().__init__()
            torch.rand(1)
            self.layer = torch.nn.Linear(inner, outer)
        def forward(self, x):
            out = self.layer(x)
            out[:, out.shape[1] // {0} * {0} :] = 0
            return out
    """
    right, wrong = (verdict(solution.format(step), problem, probes="fail", timing=UNTIMED) for step in (1, 2))
    assert (right.status, "weights_loaded" in codes(right)) == ("pass", True), right.findings
    assert "features isn't a multiple of 2 (shape[0]=1, shape[1]=1," in wrong.findings[0].message


def test_a_wrong_size_counts_even_if_only_a_sequence_has_it(released):
    result = released("return x + x + (x.shape == (1024, 1024))", DOUBLED.replace("16, 64", "2048, 1024"))
    assert kinds(result, "wrong") == {"size"} and "rows=1024, columns=1024" in result.findings[0].message


def test_a_workspace_must_grow(released):
    result = released(
        "room = kept.setdefault(id(self), [self, len(x)])[1]\nout = x * 2\nout[room:] = 0\nreturn out"
    )
    assert kinds(result, "wrong") == {"sequence"}


@pytest.mark.parametrize(
    ("answer", "dtype", "forward", "words"),
    [
        (
            "x.float().square().mean(1)",
            ", dtype=torch.half",
            "return (x * x).float().mean(1)",
            "in the hundreds",
        ),
        ("x.relu()", "", "return x * (x > 0)", "runs of -inf"),
    ],
)
def test_values_that_the_reference_takes(released, answer, dtype, forward, words):
    result = released(forward, PROBLEM.format(answer, dtype))
    assert (kinds(result, "wrong"), words in result.findings[0].message) == ({"values"}, True), (
        result.findings
    )


def test_minus_infinity_counts_only_where_it_acts_as_a_mask(released):
    result = released("return x * 2", PROBLEM.format("(x * 2).nan_to_num(0, 0, 0)", ""))
    assert (result.status, "values" in kinds(result, "skipped")) == ("pass", True), result.findings


def test_layouts_are_tried_at_the_declared_inner_size(released):
    problem = DOUBLED.replace("16, 64", "16, 4")
    result = released(f"if x.shape[1] != 4: return x + x\n{AS_CONTIGUOUS}", problem)
    assert "layout" in kinds(result, "wrong")


def test_the_incoming_gradient_has_layouts_too(released):
    top = """
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x + x)
        backward = staticmethod(lambda context, x: 2 * x.as_strided(x.shape, (x.shape[1], 1)))
    """
    assert released("return Twice.apply(x)", top=top).status == "pass"
    result = released("return Twice.apply(x)", top=top, backward=True)
    assert "the incoming gradient is transposed" in result.findings[0].message


@pytest.mark.parametrize(("fake", "outcome"), [("torch.empty_like(x)", "right"), ("x.new_empty(1)", "wrong")])
def test_a_registered_operator_gets_opcheck(released, fake, outcome):
    top = f"""
    @torch.library.custom_op("probed::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x + x
    twice.register_fake(lambda x: {fake})
    """
    result = released("return twice(x)", top=top)
    assert [
        (each.outcome, "probed::twice" in each.call) for each in result.probes if each.kind == "operator"
    ] == [(outcome, True)]
    assert (result.status == "pass") == (outcome == "right")


@pytest.mark.parametrize(("settings", "status"), [("", "pass"), ("deterministic: true", "incorrect")])
def test_other_bits_are_a_failure_only_if_the_problem_says_so(released, settings, status):
    result = released("kept[len(kept)] = 0\nreturn x * (2 + 1e-6 * (len(kept) % 2))", settings=settings)
    assert (result.status, result.deterministic, "nondeterministic" in codes(result)) == (
        status,
        False,
        bool(settings),
    )


def test_an_input_may_be_overwritten_only_if_the_problem_says_so(released):
    assert "overwrites: [0]" in released("return x.mul_(2)").findings[0].message
    assert released("return x.mul_(2)", settings="limits: {overwrites: [0]}").status == "pass"


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ("fixed: [colums]", "columns"),
        ("multiple_of: {columns: 0}", "multiple_of"),
        ("skip: [streams]", "stream"),
    ],
)
def test_a_bad_limit_names_its_fault(write, limits, words):
    write("twice/problem.yaml", f"limits: {{{limits}}}")
    with pytest.raises(UsageError, match=words):
        load_problem(write("twice/model.py", DOUBLED).parent)


def test_a_functions_sizes_come_from_its_examples():
    def reference(logits, labels):
        return logits.gather(1, labels[:, None])

    def by_eights(logits, labels):
        return reference(logits, labels) * (logits.shape[1] % 8 == 0)

    examples = [torch.randn(20, 64), torch.randint(64, (20,))]
    with pytest.raises(AssertionError, match=r"inputs\[0\].shape\[1\] isn't a multiple of 8(.|\n)*\{64: 8\}"):
        assert_matches(reference, by_eights, examples)
    limited = assert_matches(reference, by_eights, examples, limits={"multiple_of": {64: 8}})
    assert "size" not in kinds(limited, "skipped")
    with pytest.raises(UsageError, match="64"):
        assert_matches(reference, by_eights, examples, limits={"fixed": [65]})


@pytest.mark.parametrize(
    ("example", "shortcut"),
    [
        (torch.randn(12, 40).softmax(1), lambda x: x.new_ones(len(x))),
        (torch.randn(40, 40).triu(), lambda x: x.triu().sum(1)),
    ],
)
def test_an_examples_structure_is_kept(example, shortcut):
    result = assert_matches(
        lambda x: x.sum(1), shortcut, lambda: [example.clone()], limits={"skip": ["values"]}
    )
    assert "wrong" not in result.probe_counts


def exit_of(script):
    (script.parent / "harness.py").write_text("raise ImportError('the script must do without')")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode


@pytest.mark.parametrize("forward", [AS_CONTIGUOUS, KEPT, "return x", "import os; os.abort()"])
def test_a_script_shows_a_failure_without_the_harness(released, write, tmp_path, forward):
    result = released(forward)
    job = Job(load_problem(tmp_path / "twice"), load_solution(tmp_path / "solution.py"), BRIEF)
    assert exit_of(write("scripts/show.py", repro_script(job, result))) == 1


def test_a_script_shows_a_gradient_that_only_some_values_get_wrong(released, write, tmp_path):
    top = """
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.x = x.detach().relu()
            return context.x.square()
        @staticmethod
        def backward(context, given):
            return 2 * context.x * given.as_strided(given.shape, (given.shape[1], 1))
    """
    result = released(
        "return Square.apply(x)", PROBLEM.format("x.relu().square()", ""), top=top, backward=True
    )
    problem, solution = load_problem(tmp_path / "twice"), load_solution(tmp_path / "solution.py")
    assert "(rows=2, columns=2)" in result.findings[0].message
    job = Job(problem, solution, BRIEF, Options(backward=True))
    assert exit_of(write("scripts/show.py", repro_script(job, result))) == 1


def test_the_gates_script_passes_once_the_solution_is_mended_or_refuses(tmp_path, write):
    write("problems/twice/model.py", DOUBLED)
    solution = write("problems/twice/model_new.py", solution_source(BY_EIGHTS))
    done = run(tmp_path, "gate", "--repro", "scripts/show.py", "--junit", "junit.xml", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["policy"]["name"]) == (1, "release"), done.stderr
    shown = ElementTree.parse(tmp_path / "junit.xml").findtext(".//system-out")
    assert all(each["call"] in shown for each in result["probes"])
    assert exit_of(tmp_path / "scripts/show.py") == 1
    for mended in ("return x + x", f"assert x.shape[1] % 8 == 0\n{BY_EIGHTS}"):
        solution.write_text(solution_source(mended))
        assert exit_of(tmp_path / "scripts/show.py") == 0


def test_the_script_never_replaces_another_file(tmp_path, write):
    mine = write("mine.py", solution_source("return x"))
    done = run(tmp_path, "--problem", write("twice.py", DOUBLED), "--solution", mine, "--repro", mine)
    assert (done.returncode, mine.read_text()) == (2, solution_source("return x"))
