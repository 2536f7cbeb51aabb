"""Verdicts on CUDA kernels without a GPU."""

import contextlib
import dataclasses
import json
import shutil

import pytest
from conftest import BRIEF, BRIEF_YAML, DOUBLING, ROOT, SOURCES, codes, run, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness import targets
from harness.emulator.operands import literal_bits
from harness.emulator.ptx import Module
from harness.emulator.translate import translate
from harness.pipeline.judge import Judge
from harness.pipeline.shrinking import Shrinker, named_sizes
from harness.results.schema import EvaluationError, Result
from harness.spec.constants import literal_sizes
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options, no_progress
from harness.spec.problem import problem_from_text
from harness.spec.solution import solution_from_text
from harness.worker.footprint import measure_cost

EMULATED = Options("emulated", seed=1)
HAZARDS = """
from pathlib import Path
from torch.utils.cpp_extension import load_inline
ops = load_inline("hazards", "", (Path(__file__).parent / "hazards.cu").read_text())
"""
ROWS = DOUBLING.replace("size = 64", "rows, width = 4096, 8192").replace("randn(size)", "randn(rows, width)")
BY_ROW = '''
from torch.utils.cpp_extension import load_inline
source = """
__global__ void twice(const float* x, float* out, int width, int step, int end) {
  for (int i = threadIdx.x; i < end; i += step) out[blockIdx.x * width + i] = 2 * x[blockIdx.x * width + i];
}
torch::Tensor run(torch::Tensor x, int width, int threads, int step, int end) {
  auto out = torch::zeros_like(x);
  twice<<<x.size(0), threads>>>(x.data_ptr<float>(), out.data_ptr<float>(), width, step, end);
  return out;
}"""
ops = load_inline("rows", "torch::Tensor run(torch::Tensor, int, int, int, int);", source, functions="run")
'''


@pytest.mark.nvcc
@pytest.mark.xdist_group("instructions")
@pytest.mark.parametrize("device", ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("family", ["floats", "halves", "integers", "warps", "blocks", "products"])
def test_instructions_compute_what_torch_does(verdict, tmp_path, family, device):
    for name in ("emulated.cu", "emulated_checks.py"):
        shutil.copy(SOURCES / name, tmp_path)
    source = solution_source(f"emulated_checks.{family}()\nreturn x + x", "import emulated_checks")
    result = verdict(source, options=Options(device))
    assert result.status == "pass", result.findings
    assert {each.code for each in result.findings if each.severity == "warning"} <= {"too_noisy"}


@pytest.mark.nvcc
def test_instructions_give_the_answers_that_a_gpu_gave(verdict, tmp_path):
    for path in SOURCES.glob("instruction*"):
        shutil.copy(path, tmp_path)
    source = solution_source(
        "answers.compare_with_recorded()\nreturn x + x", "import instruction_answers as answers"
    )
    result = verdict(source, options=EMULATED)
    assert result.status == "pass", result.findings


@pytest.mark.nvcc
@pytest.mark.xdist_group("hazards")
@pytest.mark.parametrize(
    ("arguments", "status", "code", "mark"),
    [
        ((0, 0), "pass", "emulated", None),
        ((4, 0), "pass", "divergent_barrier", None),
        ((0, 1), "incorrect", "unset_shared_memory", "unset"),
        ((0, 2), "incorrect", "divergent_barrier", "divergent"),
        ((0, 3), "incorrect", "race", "racing"),
        ((0, 4), "incorrect", "bad_access", "outside shared"),
        ((1, 4), "incorrect", "bad_access", "bad read"),
        ((1, -4), "incorrect", "bad_access", "bad read"),
        ((1, 2), "incorrect", "bad_access", "bad read"),
        ((2, 0), "incorrect", "race", "lost update"),
        ((3, 9), "incorrect", "out_of_bounds_write", "outside local"),
        ((8, 0), "incorrect", "out_of_bounds_write", "racing"),
        ((7, 50_000), "crash", "crash", None),
        ((9, 0), "crash", "crash", None),
        ((5, 0), "not_run", "not_emulated", None),
        ((6, 0), "not_run", "not_emulated", None),
    ],
)
def test_each_fault_is_found_at_its_line(verdict, tmp_path, arguments, status, code, mark):
    shutil.copy(SOURCES / "hazards.cu", tmp_path)
    result = verdict(solution_source(f"return ops.twice(x, *{arguments})", HAZARDS), options=EMULATED)
    first = result.findings[0]
    assert (result.status, first.code, result.timing) == (status, code, None), result.findings
    if mark:
        assert mark in (tmp_path / "hazards.cu").read_text().split("\n")[first.line - 1]
        assert "Thread (" in first.message


@pytest.mark.nvcc
@pytest.mark.xdist_group("rows")
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("n, 256, 256, n", "pass", "at smaller shapes"),
        # These are right at the true shape alone.
        ("8192, 256, 256, 8192", "pass", "rows="),
        ("n, 256, 256, 2 * 2**12", "not_run", "may be written for the true one"),
        # These are wrong at the true shape alone.
        ("n, n, n, n", "runtime_error", "8192, 1, 1"),
        ("n, 256, 256, min(n, 2**10)", "incorrect", "With width="),
        ("n, 256, 256, n + (len(x) > 4000)", "incorrect", "At the true shape"),
    ],
)
def test_a_smaller_shape_changes_no_verdict(verdict, arguments, status, words):
    source = solution_source(f"n = x.shape[1]\nreturn ops.run(x, {arguments})", BY_ROW)
    result = verdict(source, ROWS, EMULATED)
    assert (result.status, words in result.findings[0].message) == (status, True), result.findings
    assert status != "pass" or result.settings["emulated_shapes"]["cases"]["main"]["rows"] < 4096


@pytest.mark.nvcc
@pytest.mark.xdist_group("rows")
def test_a_true_shape_is_sampled_that_no_host_could_hold(verdict):
    source = solution_source(
        "n = x.shape[1]\nreturn ops.run(x, n, 2048 if len(x) > 2**24 else 256, 256, n)", BY_ROW
    )
    result = verdict(source, ROWS.replace("4096", "2**25"), EMULATED)
    assert (result.status, "At the true shape" in result.findings[0].message) == ("runtime_error", True)


@pytest.mark.nvcc
@pytest.mark.xdist_group("rows")
@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("100 / x.numel()", "not_run"),
        ("0.1 / len(x)", "not_run"),
        ("0.05 / n**0.5", "not_run"),
        ("0.002", "incorrect"),
    ],
)
def test_a_slight_error_fails_unless_it_fades_as_the_shape_grows(verdict, error, status):
    body = f"n = x.shape[1]\nreturn ops.run(x, n, 256, 256, n) * (1 + {error})"
    result = verdict(solution_source(body, BY_ROW), ROWS, EMULATED)
    assert result.status == status, result.findings


@pytest.mark.nvcc
@pytest.mark.parametrize(("width", "status"), [(8192, "not_run"), (300, "incorrect")])
def test_a_case_that_needs_no_shrinking_settles_a_failure(tmp_path, write, width, status):
    write("problems/rows/model.py", ROWS)
    write("problems/rows/problem.yaml", f"cases: {{few: {{rows: 2, width: {width}}}}}")
    body = "return ops.run(x, x.shape[1], 256, 256, 2 * 2**12)"
    write("problems/rows/model_new.py", solution_source(body, BY_ROW))
    result = json.loads(run(tmp_path, "--problem=rows", "--device=emulated", "--json").stdout)
    named = "In case 'few'" in result["findings"][0]["message"]
    assert (result["status"], named) == (status, status == "incorrect"), result["findings"]


@pytest.mark.nvcc
@pytest.mark.skipif(bool(targets.gpus()), reason="needs a machine without a GPU")
def test_the_gate_goes_red_on_a_dropped_barrier(tmp_path, write):
    for name in ("common", "softmax"):
        shutil.copytree(ROOT / "problems" / name, tmp_path / "problems" / name)
    header = tmp_path / "problems/common/kernel_tools.cuh"
    header.write_text(header.read_text().replace("= value;\n  __syncthreads();", "= value;"))
    write("brief.yaml", BRIEF_YAML)
    done = run(tmp_path, "gate", "--policy", "brief.yaml", "--json")
    result = json.loads(done.stdout)
    first = result["findings"][0]
    assert (done.returncode, result["device"]["type"], tmp_path / first["file"]) == (1, "emulated", header)
    assert "of_warps[" in header.read_text().split("\n")[first["line"] - 1]


@pytest.mark.nvcc
def test_a_profile_names_the_kernels_and_shows_no_time(tmp_path):
    run(tmp_path, "new", "mine")
    flags = "--problem=mine", "--solution=problems/mine/model_new.py", "--device=emulated"
    shown = run(tmp_path, "profile", *flags).stdout
    assert "_kernel(float const*" in shown and "launches" in shown and "0.0 us" not in shown


@pytest.mark.nvcc
def test_a_reference_may_ask_for_a_gpu_and_devices_may_not_be_mixed(verdict):
    problem = DOUBLING.replace(
        "randn(size)", "randn(size, device='cuda', generator=torch.Generator('cuda').manual_seed(1))"
    )
    results = [
        verdict(solution_source(f"return x * torch.full((64,), 2.0){move}"), problem, EMULATED)
        for move in (".cuda()", "")
    ]
    assert [(each.status, codes(each)[0]) for each in results] == [
        ("pass", "no_custom_kernel"),
        ("runtime_error", "exception"),
    ]


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("(x * 2).cpu()", "pass"),
        ("(x * 2).to(HOST)", "pass"),
        ("(x * 2).to(x.device)  # never the cpu", "incorrect"),
    ],
)
def test_an_output_may_be_on_the_host_only_if_the_references_is(verdict, answer, status):
    problem = DOUBLING.replace("x * 2", answer) + "HOST = torch.device('cpu')"
    result = verdict(solution_source("return (x + x).cpu()"), problem, EMULATED)
    assert (result.status, "device_mismatch" in codes(result)) == (status, status != "pass")


@given(st.lists(st.integers(5, 1 << 16), min_size=2, max_size=4))
def test_shrinking_keeps_remainders_and_differences(numbers):
    sizes = {f"size{position}": number for position, number in enumerate(numbers)}

    def cost_of(changes):
        first, second, *_ = {**sizes, **changes}.values()
        return first * second

    shrinker = Shrinker(sizes, cost_of)
    shrinker.shrink(4000)
    now = list({**sizes, **shrinker.changes()}.values())
    assert shrinker.cost() <= 4000
    assert all(
        (new - old) % shrinker.modulus == 0 and new <= old for old, new in zip(numbers, now, strict=True)
    )
    assert len(set(now)) == len(set(numbers)) == len(set(zip(numbers, now, strict=True)))


def test_sizes_are_told_from_tiles_and_derived_constants():
    problem = problem_from_text("a, b = 256, 4 * 24\nshape = (a, 3)\nkernel = (3, 5)\neps = 0.1", ROOT)
    assert literal_sizes(problem, {"b": 80}) == {"a": 256, "b": 80, "kernel": (3, 5)}
    solution = solution_from_text('code = """\nint threads = 256;\nmean /= 80.0f;\nint n = 6400;"""')
    assert named_sizes(solution, [256, 80, 100, 64, 7]) == {80, 100, 64}


@given(st.integers(-(2**31), 2**32 - 1))
def test_a_literal_has_the_same_bits_in_every_base(number):
    assert {literal_bits(text, "b32") for text in (str(number), hex(number), f"0f{number % 2**32:08X}")} == {
        number % 2**32
    }


def test_an_unknown_instruction_is_named_only_where_it_stands():
    text = """.file 1 "k.cu"
    .visible .entry k(.param .u32 a, .param .u64 .ptr .align 1 b) { .reg .b32 %r<2>;
    .loc 1 7 3
    mov.u32 %r1, 1; { .reg .b32 t; wgmma.fence.sync.aligned; } ret; }"""
    module = Module(text, str)
    translation = translate(module, module.functions["k"])
    assert (translation.parameters, translation.lacks) == (
        [(0, 4), (8, 8)],
        {2: "the instruction wgmma.fence.sync.aligned"},
    )
    assert translation.sites[2].location == ("k.cu", 7)


@pytest.mark.parametrize(("layer", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_recurrent_layer_is_costed_without_taking_its_steps(layer, gates, batch_first):
    source = f"""
import torch
class Model(torch.nn.{layer}):
    def forward(self, x):
        return super().forward(x)[0]
def get_inputs():
    return [torch.randn(100_000, 3000, 64)]
def get_init_inputs():
    return [64, 256, 1, False, {batch_first}]
"""
    cost = measure_cost(problem_from_text(source, ROOT / "recurrent.py"), {})
    assert cost.shapes == {"output": (100_000, 3000, 256)}
    assert cost.operations == pytest.approx(3e8 * gates * 256 * (64 + 256), rel=0.02)


def test_a_size_that_must_be_a_multiple_of_another_stays_unequal_to_it():
    sizes = {"batch": 128, "channels": 256, "groups": 32, "side": 64}

    def cost(changes):
        now = sizes | changes
        return None if now["channels"] % now["groups"] else now["batch"] * now["channels"] * now["side"] ** 2

    for budget in (1e3, 1e4, 5e4, 1e6):
        (shrinker := Shrinker(sizes, cost)).shrink(budget, held={32})
        assert len(set((sizes | shrinker.changes()).values())) == len(sizes)


@pytest.mark.nvcc
@pytest.mark.xdist_group("hazards")
def test_the_emulator_stands_in_for_the_sanitizer(runtime, write, tmp_path):
    shutil.copy(SOURCES / "hazards.cu", tmp_path)

    def sanitized(arguments):
        source = solution_source(f"return ops.twice(x, *{arguments})", HAZARDS)
        problem, solution = load_problem(write("p.py", DOUBLING)), load_solution(write("s.py", source))
        result = Result(seed=1)
        with contextlib.closing(Judge(runtime)) as judge:
            policy = dataclasses.replace(BRIEF, check_accesses=True)
            judge._check_accesses(Job(problem, solution, policy, Options("cuda")), result, no_progress)
        return codes(result)

    assert sanitized((0, 0)) == ["sanitized"]
    with pytest.raises(EvaluationError) as raised:
        sanitized((1, 4))
    assert raised.value.finding.code == "bad_access"
