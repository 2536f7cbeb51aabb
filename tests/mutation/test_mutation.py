"""Faults are injected into kernel source, and those that pass are listed."""

import json
from pathlib import Path

import pytest
from conftest import BRIEF_YAML, DOUBLING, run, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness.mutation.faults import faults_in
from harness.spec.solution import Solution, solution_from_text


def changed_lines(solution):
    return {
        (fault.kind, fault.apply(text).split("\n")[text.count("\n", 0, fault.start)].strip())
        for fault in faults_in(solution)
        for text in [solution.files[fault.file]]
    }


def with_kernel(code):
    return Solution("s", "local", Path("s.py"), "", {Path("k.cu"): code})


@pytest.mark.parametrize(
    ("code", "kind", "faulty"),
    [
        ("if (i < n) f();", "bound", "if (i <= n) f();"),
        ("for (; i < n; ++i) f();", "tail", "for (; i < n - 1; ++i) f();"),
        ("__syncthreads();", "barrier", ";"),
        ("y = x[row * width + i];", "stride", "y = x[row * (width + 1) + i];"),
        ("sum += x;", "operator", "sum -= x;"),
        ("eps = 1e-5f;", "constant", "eps = 2e-05f;"),
    ],
)
def test_each_kind_is_injected(code, kind, faulty):
    assert (kind, faulty) in changed_lines(with_kernel(code))


def test_only_kernel_code_is_changed():
    source = """size = 1 + 2
code = '''
#include <a-b>
int f(float* x) {  // 3 + 4
  return g("5 + 6", 7);
}'''
@triton.jit
def kernel(x, block: constexpr):
    store(x, 8)
other = 9
"""
    assert changed_lines(solution_from_text(source)) == {
        ("constant", 'return g("5 + 6", 8);'),
        ("constant", "store(x, 9)"),
    }


@given(st.text("ai1.e0 <>=+-*/;()[]\n", max_size=40))
def test_a_fault_changes_one_line(code):
    for fault in faults_in(with_kernel(code)):
        lines = zip(code.split("\n"), fault.apply(code).split("\n"), strict=True)
        assert sum(old != new for old, new in lines) == 1


@pytest.mark.slow
def test_the_audit_lists_the_fault_that_changes_nothing(write, tmp_path):
    top = """
    from pathlib import Path
    from torch.utils.cpp_extension import load_inline
    ops = load_inline("audited", (Path(__file__).parent / "scale.cpp").read_text(), functions="scale")
    """
    kernel = write(
        "scale.cpp", "torch::Tensor scale(torch::Tensor x) {\n  int unused = 7;\n  return x.mul(2);\n}\n"
    )
    before = kernel.read_text()
    files = {
        "--problem": write("double.py", DOUBLING),
        "--solution": write("mine.py", solution_source("return ops.scale(x)", top)),
        "--policy": write("brief.yaml", BRIEF_YAML),
    }
    finished = run(
        tmp_path, "audit", "--device", "cpu", "--json", *(word for pair in files.items() for word in pair)
    )
    faults = json.loads(finished.stdout)["faults"]
    assert [(each["file"], each["line"], each["outcome"]) for each in faults] == [
        (str(kernel), 2, "survived"),
        (str(kernel), 3, "caught"),
    ]
    assert (finished.returncode, kernel.read_text()) == (0, before)
