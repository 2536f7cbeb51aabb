"""KernelBench's problems, rules and function."""

import dataclasses

import pytest
import torch
from conftest import DOUBLING, codes, solution_source

from harness.compat import eval_kernel_against_ref
from harness.errors import UsageError
from harness.spec import catalog
from harness.spec.job import Options


@pytest.mark.parametrize("collection", ["", "KernelBench", "KernelBench/level2"])
@pytest.mark.parametrize("name", ["level2/3", "level2/3_Twice.py", "3_Twice"])
def test_a_problem_is_found_in_a_checkout(write, tmp_path, collection, name):
    write("KernelBench/level2/33_Other.py", "")
    wanted = write("KernelBench/level2/3_Twice.py", DOUBLING)
    assert catalog.find_problem(name, tmp_path / collection).path == wanted
    with pytest.raises(UsageError, match="Unknown problem"):
        catalog.find_problem("level2/4", tmp_path / collection)


@pytest.mark.parametrize(
    ("reference", "forward", "theirs", "ours"),
    [
        ("x * 1e-5", "return x * 0", "pass", "incorrect"),
        ("x * 2", "return x.mul_(2)", "pass", "incorrect"),
        ("x * 2", "return x * 2.001", "incorrect", "incorrect"),
        ("x.log()", "return x.log()", "incorrect", "pass"),
        ("(x + 8192) - 8192 + x * 100", "return x * 101", "incorrect", "pass"),
    ],
)
def test_allclose_and_strict_differ_where_they_should(verdict, reference, forward, theirs, ours):
    problem, source = DOUBLING.replace("x * 2", reference).replace("64", "4096"), solution_source(forward)
    rules = dataclasses.asdict(catalog.find_policy("kernelbench"))
    assert verdict(source, problem, comparison=rules["comparison"], trials=rules["trials"]).status == theirs
    assert verdict(source, problem).status == ours


@pytest.mark.slow
def test_eval_kernel_against_ref():
    arguments = {"device": torch.device("cpu"), "precision": torch.bfloat16, "measure_performance": True}
    right = eval_kernel_against_ref(DOUBLING, solution_source(), num_perf_trials=4, **arguments)
    assert (right.compiled, right.correctness, right.runtime_stats["num_trials"]) == (True, True, 4)
    assert min(right.runtime, right.ref_runtime) > 0
    wrong, broken = (
        eval_kernel_against_ref(DOUBLING, text, **arguments)
        for text in (solution_source("return x"), "1 / 0")
    )
    assert (wrong.compiled, wrong.correctness, wrong.runtime) == (True, False, -1)
    assert "allclose at 0.01" in wrong.metadata["correctness_issue"]
    assert not broken.model_dump()["compiled"]
    assert [each.metadata["correctness_trials"] for each in (right, wrong)] == ["(1 / 1)", "(0 / 1)"]
    assert float(wrong.metadata["max_difference"][0]) > float(wrong.metadata["avg_difference"][0]) > 0
    assert right.metadata["device"] == right.runtime_stats["device"] == "cpu"
    raised = eval_kernel_against_ref(DOUBLING, solution_source("1 / 0"), **arguments)
    assert 'File "kernel.py", line 5' in raised.metadata["runtime_error_traceback"]
    with pytest.raises(RuntimeError, match="no_such_package"):
        eval_kernel_against_ref(f"import no_such_package\n{DOUBLING}", solution_source(), **arguments)


@pytest.mark.gpu
def test_a_problem_too_large_for_the_gpu_is_not_the_solutions_fault(verdict):
    size = torch.cuda.get_device_properties(0).total_memory // 16
    result = verdict(solution_source(), DOUBLING.replace("64", str(size)), Options("cuda"))
    assert (result.status, codes(result)[0]) == ("not_run", "out_of_memory")
