"""The rules of FlashInfer-Bench and SOL-ExecBench, held to FlashInfer's own package where it has them."""

import contextlib
import dataclasses
import json
import math
from types import SimpleNamespace

import pytest
import torch
from conftest import BRIEF, codes, judge
from hypothesis import given
from hypothesis import strategies as st

from harness.build.builder import _without_native
from harness.pipeline.compile import compile_solution
from harness.report.traces import as_traces
from harness.spec import catalog
from harness.spec.build_flags import NATIVE_OR_100A
from harness.spec.formats import load_problem, load_solution
from harness.spec.formats.definition_checks import Elementwise, FiniteElementwise, largest_errors
from harness.spec.job import CompileJob, Job, Options

SCALING = {
    "name": "scale",
    "op_type": "gemm",
    "axes": {"rows": {"type": "var"}},
    "inputs": {"x": {"shape": ["rows"], "dtype": "float32"}},
    "outputs": {"y": {"shape": ["rows"], "dtype": "float32"}},
    "reference": "def run(x):\n    return x * 3",
}
INDEXING = """
import torch
def run(q_index_fp8, k_index_cache_fp8, weights, seq_lens, block_table):
    pages, chosen = k_index_cache_fp8.flatten(1), torch.full((2, 6), -1, dtype=torch.int32)
    keys = pages[:, :32].contiguous().view(torch.float8_e4m3fn).float().view(-1, 8)
    keys = keys * pages[:, 32:].contiguous().view(torch.float32).view(-1, 1)
    for row, length in enumerate(seq_lens.tolist()):
        tokens = (block_table[row, :, None] * 4 + torch.arange(4)).flatten()[:length]
        scores = weights[row] @ (q_index_fp8[row].float() @ keys[tokens].T).relu()
        best = tokens[scores.topk(min(6, length)).indices]
        chosen[row, : len(best)] = best
    return chosen
"""


@pytest.fixture
def dataset(write, tmp_path):
    """A function that writes a FlashInfer dataset, or a problem of SOL-ExecBench's, and returns its job."""

    def job(code, policy="flashinfer", rows=(200,), workload=None, spec=None, **changes):
        definition = SCALING | changes
        name, inputs = definition["name"], {each: {"type": "random"} for each in definition["inputs"]}
        records = [{"uuid": f"w{each}", "axes": {"rows": each}, "inputs": inputs} for each in rows]
        records = [each | (workload or {}) for each in records]
        if policy == "solexecbench":
            path = write("sol/definition.json", json.dumps(definition)).parent
            write("sol/workload.jsonl", "\n".join(map(json.dumps, records)))
        else:
            path = write(f"definitions/{name}.json", json.dumps(definition))
            lines = (json.dumps({"definition": name, "workload": each}) for each in records)
            write(f"workloads/{name}.jsonl", "\n".join(lines))
        usual = {
            "entry_point": "main.py::run",
            "destination_passing_style": False,
            "target_hardware": ["LOCAL"],
        }
        spec = usual | ({} if policy == "solexecbench" else {"language": "python"}) | (spec or {})
        sources = [{"path": spec["entry_point"].partition("::")[0], "content": code}]
        solution = {"name": "mine", "definition": name, "author": "ann", "spec": spec, "sources": sources}
        chosen = catalog.find_policy(policy)
        brief = dataclasses.replace(BRIEF.timing, mode="eval", cases=chosen.timing.cases)
        return Job(
            load_problem(path),
            load_solution(write("solutions/mine.json", json.dumps(solution))),
            dataclasses.replace(chosen, timing=brief, probes="none"),
            Options("cpu", seed=1),
        )

    return job


@pytest.mark.slow
def test_flashinfer_loads_the_traces_and_chooses_the_pass(runtime, dataset, write, tmp_path):
    flashinfer = pytest.importorskip("flashinfer_bench")
    bodies = "x * 3.0003 if len(x) == 9 else x * 3", "x * 4", "x / 0", "x[1:]", "x.double() * 3", "1 / 0"
    jobs = [dataset(f"def run(x):\n    return {each}", rows=(200, 9)) for each in bodies]
    write("traces/scale.jsonl", "".join(as_traces(judge(runtime, job), job.problem) for job in jobs))
    loaded = flashinfer.TraceSet.from_path(str(tmp_path))
    exact, near, wrong, infinite, *others = (each.evaluation for each in loaded.traces["scale"])
    assert len(loaded.filter_traces("scale")) == 2 and loaded.get_best_trace("scale").solution == "mine"
    assert (exact.correctness.max_absolute_error, infinite.correctness.max_absolute_error) == (0, math.inf)
    relative = near.correctness.max_relative_error, wrong.correctness.max_relative_error
    assert relative == pytest.approx((0.0001, 1 / 3), rel=0.01)
    assert [each.status.value for each in others] == ["INCORRECT_SHAPE", "INCORRECT_DTYPE", "RUNTIME_ERROR"]


@given(st.integers(0, 999), st.sampled_from([1e-3, 1e-2, 3e-2]), st.sampled_from([0.95, 1]))
def test_the_usual_check_and_its_errors_are_flashinfers(seed, noise, share):
    theirs = pytest.importorskip("flashinfer_bench.bench.utils").compute_error_stats
    wanted, error = torch.randn(2, 100, generator=torch.Generator().manual_seed(seed))
    given = wanted + error * noise * 0.6
    *errors, exceeds, _ = theirs(
        given, wanted, SimpleNamespace(atol=0.01, rtol=0.01, required_matched_ratio=share)
    )
    assert largest_errors([(wanted, given)]) == pytest.approx(errors)
    with pytest.raises(AssertionError) if exceeds else contextlib.nullcontext():
        Elementwise(0.01, 0.01, share, None, False).require_close(wanted, given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op_type", "wrong", "policy", "status"),
    [
        ("moe", 10, "flashinfer", "pass"),
        ("moe", 10, "strict", "pass"),
        ("moe", 11, "strict", "incorrect"),
        ("gemm", 1, "flashinfer", "incorrect"),
    ],
)
def test_a_mixture_of_experts_may_miss_one_element_in_twenty(
    runtime, dataset, op_type, wrong, policy, status
):
    code = f"def run(x):\n    y = x * 3 + x.std() * 0.007\n    y[:{wrong}] += 1\n    return y"
    assert judge(runtime, dataset(code, policy, op_type=op_type)).status == status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "policy", "words"),
    [
        ("best.flip(0)", "flashinfer", None),
        ("best.flip(0)", "strict", None),
        ("tokens[scores.topk(len(best), largest=False).indices]", "strict", "elements are beyond"),
        ("best[0]", "flashinfer", "twice"),
        ("best + 1000", "flashinfer", "isn't in its sequence"),
    ],
)
def test_a_top_k_is_judged_by_its_tokens_scores(runtime, dataset, tmp_path, choice, policy, words):
    from safetensors.torch import save_file

    stored = {"seq_lens": torch.tensor([11, 3]), "block_table": torch.tensor([[4, 0, 2], [1, 0, 0]])}
    save_file({name: each.int() for name, each in stored.items()}, tmp_path / "pages.safetensors")
    tensors = {
        "q_index_fp8": (["rows", 3, 8], "float8_e4m3fn"),
        "k_index_cache_fp8": ([5, 4, 1, 12], "int8"),
        "weights": (["rows", 3], "float32"),
        "seq_lens": (["rows"], "int32"),
        "block_table": (["rows", 3], "int32"),
    }
    files = {
        name: {"type": "safetensors", "path": "pages.safetensors", "tensor_key": name} for name in stored
    }
    job = dataset(
        INDEXING.replace("] = best", f"] = {choice}"),
        policy,
        rows=[2],
        workload={"inputs": files},
        name="dsa_topk_indexer_small",
        inputs={name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in tensors.items()},
        outputs={"topk_indices": {"shape": ["rows", 6], "dtype": "int32"}},
        reference=INDEXING,
    )
    result = judge(runtime, job)
    assert result.status == ("incorrect" if words else "pass"), result.findings
    assert words in result.findings[0].message if words else result.largest_errors["main"].absolute == 0


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "status"), [("x * 3", "pass"), ("x * 3, x", "incorrect")])
def test_sparse_attention_may_leave_out_its_second_output(runtime, dataset, outputs, status):
    job = dataset(
        f"def run(x):\n    return {outputs}",
        name="dsa_sparse_attention_small",
        outputs=dict.fromkeys(["output", "lse"], SCALING["outputs"]["y"]),
        reference="def run(x):\n    return x * 3, x + 1",
    )
    assert (result := judge(runtime, job)).status == status, result.findings


@pytest.mark.parametrize("allows", [False, True])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_sol_execbench_takes_a_matching_infinity_only_if_it_is_negative_and_allowed(value, allows):
    both = torch.tensor([1, value])
    with contextlib.nullcontext() if allows and value < 0 else pytest.raises(AssertionError):
        FiniteElementwise(0.01, 0.01, 0.99, None, allows).require_close(both, both)


@pytest.mark.slow
def test_sol_execbench_draws_ten_inputs_for_every_workload(runtime, dataset):
    code = "seen = []\ndef run(x):\n    seen.append(len(x))\n    return x * (3 + (seen.count(9) == 10))"
    job = dataset(code, "solexecbench", rows=(200, 9))
    untimed = dataclasses.replace(job.policy, timing=dataclasses.replace(job.policy.timing, enabled=False))
    result = judge(runtime, dataclasses.replace(job, policy=untimed))
    assert (result.trials.passed, result.status) == (10, "incorrect") and "w9" in result.findings[0].message


@pytest.mark.nvcc
def test_a_solution_for_the_b200_is_built_for_it_and_not_judged_elsewhere(runtime, dataset):
    code = """#include <torch/extension.h>
    __global__ void wait() { asm volatile("tcgen05.wait::ld.sync.aligned;"); }
    void run(torch::Tensor x) { wait<<<1, 32>>>(); }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }"""
    job = dataset(code, "solexecbench", spec={"entry_point": "main.cu::run", "target_hardware": ["B200"]})
    built = compile_solution(runtime, CompileJob(job.solution, job.problem))
    assert (built.status, [each.arch for each in built.build.kernels]) == ("compiled", ["sm_100a"])
    assert codes(judge(runtime, job)) == ["no_gpu"]
    both = dataclasses.replace(runtime.toolchain, native_archs=("9.0", "10.0"))
    spelled = "-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100a,code=sm_100a"
    assert _without_native([NATIVE_OR_100A], both) == [spelled]


@pytest.mark.nvcc
def test_a_solution_that_calls_the_driver_is_linked_to_it(runtime, dataset, write):
    code = """#include <torch/extension.h>
    #include <cuda.h>
    torch::Tensor run(torch::Tensor x) { int version; cuDriverGetVersion(&version); return x * 3; }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }"""
    spec = {"entry_point": "main.cu::run", "target_hardware": ["B200", "LOCAL"]}
    result = judge(runtime, dataset(code, "solexecbench", spec=spec))
    # Without the flag it would fail to load, as a compile_error.
    assert codes(result) == ["no_gpu"], result.findings
