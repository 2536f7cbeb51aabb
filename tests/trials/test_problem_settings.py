"""What a problem's author can say about its inputs and outputs."""

import re

import pytest
from conftest import DOUBLING, codes, solution_source

from harness.errors import UsageError
from harness.spec.formats import load_problem

EITHER_SIGN = """
def check_outputs(inputs, expected, actual):
    return torch.equal(actual.abs(), 2 * inputs[0].abs()) and actual.shape == expected.shape
"""


@pytest.fixture
def folder(write):
    def written(settings, output="x * 2", extra=""):
        write("task/problem.yaml", settings)
        return write("task/model.py", DOUBLING.replace("x * 2", output) + extra).parent

    return written


@pytest.mark.parametrize(
    ("settings", "output", "answer", "without", "given"),
    [
        ("outputs: {output: {tolerance: 1e-2}}", "x * 2", "x * 2.01", "incorrect", "pass"),
        ("outputs: {output: {tolerance: 1e-6}}", "x * 2", "x * 2.00004", "pass", "incorrect"),
        ("outputs: {'output[1]': {ignore: true}}", "x * 2, -x", "x + x, x[:1]", "incorrect", "pass"),
        ("inputs: {0: {range: [-6, 6]}}", "x * 2", "x.clamp(-6, 6) * 2", "incorrect", "pass"),
        ("inputs: {0: {role: mask}}", "x * 2", "x.clamp(-6, 6) * 2", "incorrect", "pass"),
        ("inputs: {0: {role: written}}", "x.mul_(2)", "x * 2", "pass", "incorrect"),
    ],
)
def test_a_setting_changes_the_verdict_and_is_noted(
    verdict, folder, settings, output, answer, without, given
):
    for text, status in (("", without), (settings, given)):
        result = verdict(solution_source(f"return {answer}"), folder(text, output), checks=("variations",))
        assert (result.status, "problem_settings" in codes(result)) == (status, bool(text)), result.findings


@pytest.mark.parametrize(
    ("check", "answer", "status"),
    [
        (EITHER_SIGN, "x * -2", "pass"),
        (EITHER_SIGN, "x * 3", "incorrect"),
        (EITHER_SIGN.replace("inputs[0]", "inputs[1]"), "x * 2", "problem_error"),
    ],
)
def test_a_problem_may_judge_its_own_outputs(verdict, folder, check, answer, status):
    result = verdict(solution_source(f"return {answer}"), folder("", extra=check))
    assert (result.status, "problem_settings" in codes(result)) == (status, True), result.findings


@pytest.mark.parametrize("settings", ["outputs: {'output[0]': {ignore: true}}", "inputs: {1: {role: index}}"])
def test_a_setting_for_nothing_is_the_problems_fault(verdict, folder, settings):
    result = verdict(solution_source(), folder(settings))
    assert (result.status, "there is only output" in result.findings[0].message) == ("problem_error", True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("inputs: {0: {range: [1, 0]}}", "lower bound first"),
        ("inputs: {0: {role: indices}}", "index"),
        ("outputs: {output: {tolerance: -1}}", "outputs.output.tolerance"),
        ("outputs: {output: {tolerence: 0.1}}", "tolerance"),
    ],
)
def test_a_bad_setting_is_refused(folder, settings, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        load_problem(folder(settings))


def test_a_tail_that_only_a_further_case_has_must_be_summed(verdict, write):
    write("sum/model.py", DOUBLING.replace("x * 2", "x.abs().sum()").replace("64", "1 << 18"))
    folder = write("sum/problem.yaml", "cases:\n  odd: {size: 262145}").parent
    whole_packs = solution_source("return x[: len(x) // 16 * 16].abs().sum()")
    result = verdict(whole_packs, folder, checks=("cases", "variations"))
    assert (result.status, codes(result)[0]) == ("incorrect", "variation_mismatch")
    assert "In case 'odd'" in result.findings[0].message
