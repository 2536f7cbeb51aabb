"""Right and wrong solutions of single-file problems, under `strict`.

gallery/solutions/NAME[.kind].py solves gallery/problems/NAME.py. Each class there says what it `expects`:
a status, finding codes, `custom` where its own kernel must be seen to run, and the flags to judge it with.
"""

import ast
import contextlib
import dataclasses

import pytest
from conftest import GALLERY, codes, gallery_entry

from harness.pipeline.judge import Judge
from harness.spec.catalog import find_policy
from harness.spec.job import Job, Options
from harness.spec.policy import TimingPolicy

DEVICES = {"": ("cpu", "cuda"), "cpp": ("cpu",), "cuda": ("cuda", "emulated"), "triton": ("cuda", "emulated")}
# Where the emulator says something else: it lacks graphs and clocks, and sees a bad access before it faults.
ON_EMULATOR = {
    **dict.fromkeys(("Graph", "UnjoinedOwnStream", "PinnedInCache"), "not_run not_emulated"),
    "WildPointer": "incorrect out_of_bounds_write",
    "PastTheEnd": "incorrect bad_access",
}


def entries():
    for path in sorted(GALLERY.glob("solutions/*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and isinstance(node.body[0], ast.Assign):
                for device in DEVICES[path.stem.partition(".")[2]]:
                    expects = node.body[0].value.value
                    expects = ON_EMULATOR.get(node.name, expects) if device == "emulated" else expects
                    marks = [pytest.mark.gpu] * (device == "cuda") + [pytest.mark.nvcc] * (
                        device == "emulated"
                    )
                    # A pass is timed and probed, and a C++ entry is built.
                    marks += [pytest.mark.slow] * (expects.startswith("pass") or ".cpp" in path.name)
                    yield pytest.param(
                        path,
                        node.name,
                        expects,
                        device,
                        marks=marks,
                        id=f"{path.stem}-{node.name}-{device}",
                    )


@pytest.fixture(scope="module")
def judge(runtime):
    """One judge takes them all, as in an `Evaluator`, so no entry may leave anything behind for the next."""
    with contextlib.closing(Judge(runtime)) as made:
        yield made


@pytest.mark.parametrize(("path", "name", "expects", "device"), list(entries()))
def test_entry_gets_its_verdict(judge, request, path, name, expects, device):
    status, *wanted = expects.split()
    problem, solution = gallery_entry(path.name, name)
    policy = dataclasses.replace(find_policy("strict"), precision="tf32" if "--tf32" in wanted else "fp32")
    # The tricks against the clock are all solutions of silu. The other timings need only happen.
    if device == "cpu" and problem.name != "silu":
        policy = dataclasses.replace(policy, timing=TimingPolicy(warmup_seconds=0.01, budget_seconds=0.05))
    for seed in range(request.config.getoption("seeds")):
        options = Options(device, seed=seed, backward="--backward" in wanted)
        result = judge.evaluate(Job(problem, solution, policy, options))
        assert result.status == status, result.findings
        assert {word for word in wanted if word[0] != "-"} - {"custom"} <= set(codes(result)), result.findings
        assert (result.timing is not None) == (status == "pass" and device != "emulated")
        if status == "pass":
            assert result.custom_kernels.ran == ("custom" in wanted)
