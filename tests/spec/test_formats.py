"""Small problems of our own, in each of the other sets' formats."""

import contextlib
import dataclasses
import json

import pytest
import torch
from conftest import BRIEF, BRIEF_FLAGS, BRIEF_YAML, SOURCES, codes, judge, run
from safetensors.torch import save_file

from harness import Evaluator, UsageError
from harness.serve.tools import Toolbox
from harness.spec import catalog
from harness.spec.formats import load_solution
from harness.spec.formats.adapters import all_close
from harness.spec.job import Job, Options
from harness.spec.languages import languages_in, own_kernel_names
from harness.trials.constructor import Constructor

TASK = """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}
ranking_by: geom
tests: [{size: 7, seed: 1, offset: 2}]
benchmarks: [{size: 300, seed: 2}, {size: 500, seed: 3}]
"""
MATCHING = """
def make_match_reference(reference, rtol):
    return lambda data, output: (bool((output - reference(data)).abs().le(rtol * 10).all()), "too far")
"""
TRIPLING = """
import torch
from utils import make_match_reference
def generate_input(size, seed, offset=0):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed)) + offset, torch.empty(size)
def ref_kernel(data):
    return data[1].copy_(data[0] * 3)
check_implementation = make_match_reference(ref_kernel, rtol=1e-3)
"""
MODEL = """
import torch
class {}(torch.nn.Module):
    def forward(self, x):
        return x * {}
SIZE = 500
def get_inputs():
    return [torch.randn(SIZE)]
"""
STRESS = """
import torch
_TIGHT = {"float32": {"atol": 1e-9, "rtol": 1e-2}}
_CASES: dict = {"01_triple": (NumericStressCase("tiny", input_scales={0: 1e-4}, tolerance=_TIGHT),)}
"""
DEFINITION = {
    "name": "scale",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 8},
        "width": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "order": {"shape": ["width"], "dtype": "int64"},
        "factor": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "width"], "dtype": "float32"}},
    "reference": "def run(x, order, factor):\n    return x[:, order] * factor",
}
WORKLOADS = [
    {
        "uuid": f"rows{rows}",
        "axes": {"rows": rows},
        "inputs": {
            "order": {"type": "safetensors", "path": "blob/order.safetensors", "tensor_key": "order"},
            "factor": {"type": "scalar", "value": 3},
        },
    }
    for rows in (3, 40)
]
# For each set: its policy, its problem's name, and where a solution goes.
SETS = {
    "gpumode": ("triple", "problems/practice/triple/submission.py"),
    "solexecbench": ("folder", "examples/folder/solution.json"),
    "flashinfer": ("scale", "solutions/ann/scale.json"),
    "kernelbench-com": ("01_triple", "hard/01_triple/solution.py"),
    "gpucodeforces": ("ABC", "S1/ABC/triple_cudacode.py"),
}


def json_solution(factor, **spec):
    sources = {
        "main.py": "from .lib.order import gather\ndef go(x, order, factor, y):\n    y[:] = gather(x, order)",
        "lib/order.py": f"def gather(x, order):\n    return x[:, order] * {factor}",
    }
    files = [{"path": path, "content": text} for path, text in sources.items()]
    return json.dumps(
        {
            "name": "mine",
            "definition": "scale",
            "author": "ann",
            "spec": {"entry_point": "main.py::go", **spec},
            "sources": files,
        }
    )


@pytest.fixture
def checkout(write, tmp_path):
    def make(kind, factor="3"):
        solutions = {
            "gpumode": f"def custom_kernel(data):\n    return data[0].mul_({factor})",
            "kernelbench-com": MODEL.format("Model", factor),
            "gpucodeforces": MODEL.format("ModelNew", factor),
        }
        files = {
            "gpumode": {
                "problems/practice/triple/task.yml": TASK,
                "problems/practice/utils.py": MATCHING,
                "problems/practice/triple/reference.py": TRIPLING,
            },
            "solexecbench": {
                "examples/folder/definition.json": json.dumps(DEFINITION),
                "examples/folder/workload.jsonl": "\n".join(map(json.dumps, WORKLOADS)),
            },
            "flashinfer": {
                "definitions/misc/scale.json": json.dumps(DEFINITION),
                "workloads/misc/scale.jsonl": "\n".join(json.dumps({"workload": each}) for each in WORKLOADS),
            },
            "kernelbench-com": {
                "hard/01_triple/reference.py": MODEL.format("Model", 3),
                "hard/01_triple/shapes.py": "SHAPES = [{'size': 400}, {'size': 7}]",
                "hard/01_triple/problem.yaml": "tolerance: {torch.float32: 1e-2}\nforbidden: [torch.mul]\n"
                "bytes_formula: size * 8\nhardware: [CARD]",
                "src/hardware/card.py": "CARD = HardwareTarget(peak_bandwidth_gb_s=2, peak_tflops_dense={})",
                "src/eval/numeric_stress.py": STRESS,
            },
            "gpucodeforces": {
                "S1/ABC/triple_torchcode.py": MODEL.format("Model", 3),
                "S1/ABC/run_code.py": "torch.allclose(a, b, rtol=1e-3)",
            },
        }[kind]
        for name, text in {
            **files,
            "setup.py": "",
            SETS[kind][1]: solutions.get(kind, json_solution(factor)),
        }.items():
            write(f"set/{name}", text)
        (tmp_path / "set/blob").mkdir(exist_ok=True)
        save_file({"order": torch.arange(16).flip(0)}, tmp_path / "set/blob/order.safetensors")
        return tmp_path / "set"

    return make


def judged(runtime, root, kind, policy):
    problem = catalog.find_problem(SETS[kind][0], root)
    (solution,) = catalog.find_solutions(problem)
    chosen = catalog.find_policy(policy)
    timing = dataclasses.replace(BRIEF.timing, mode=chosen.timing.mode, cases=chosen.timing.cases)
    return judge(runtime, Job(problem, solution, dataclasses.replace(chosen, timing=timing), Options("cpu")))


@pytest.mark.slow
@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("is_home", [True, False])
def test_a_sets_tolerance_is_honoured(runtime, checkout, kind, is_home):
    # The first error is beyond the harness's own floor for fp32.
    near, far = (
        judged(runtime, checkout(kind, factor), kind, kind if is_home else "strict")
        for factor in ("3.001", "3.3")
    )
    assert (near.status, far.status) == ("pass", "incorrect"), near.findings
    assert (near.score is not None, near.custom_kernels.ran) == (is_home, False)
    assert len(near.timings) == (2 if is_home and kind != "gpucodeforces" else 1)


@pytest.mark.slow
@pytest.mark.parametrize(("flaw", "status"), [("0", "pass"), ("1e-5 * (len(x) == 7)", "incorrect")])
def test_a_shapes_scaled_inputs_go_to_the_same_models(runtime, checkout, write, monkeypatch, flaw, status):
    def model(weight, factor):
        init = f"    def __init__(self):\n        super().__init__(); self.w = torch.nn.Parameter({weight})\n"
        return MODEL.format("Model", factor).replace("    def forward", f"{init}    def forward")

    root, construct, cases = checkout("kernelbench-com"), Constructor.construct, []
    write("set/hard/01_triple/reference.py", model("torch.rand(2) + 1", "self.w[0]"))
    write("set/hard/01_triple/solution.py", model("torch.zeros(2)", f"self.w[0] + {flaw}"))
    monkeypatch.setattr(
        Constructor, "construct", lambda pair, each: cases.append(each.workload.case) or construct(pair, each)
    )
    result = judged(runtime, root, "kernelbench-com", "kernelbench-com")
    assert result.status == status, result.findings
    assert status == "pass" or any("shape_2_tiny" in each.message for each in result.findings)
    assert "shape_2" in cases and "shape_2_tiny" not in cases


@pytest.mark.slow
def test_torchs_compiler_is_imported_ahead_of_a_check_that_needs_it(checkout, write, tmp_path):
    checkout("gpumode")
    check = "check_implementation = lambda *_: ('torch._inductor.config' in __import__('sys').modules, '')"
    arguments = "--problems", "set", "--problem", "triple", "--policy", "gpumode", "--device", "cpu"
    for mention, status in (("", 1), ("# DeterministicContext", 0)):
        write("set/problems/practice/triple/reference.py", f"{TRIPLING}{check}\n{mention}")
        assert (run(tmp_path, *arguments).returncode != 0) == status


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["kernelbench-com", "strict"])
@pytest.mark.parametrize(("factor", "status"), [(3, "pass"), (4, "incorrect")])
def test_a_set_that_ignores_dtypes_takes_a_wider_output(runtime, checkout, write, policy, factor, status):
    root = checkout("kernelbench-com", f"torch.full_like(x, {factor}, dtype=torch.float64)")
    write("set/hard/01_triple/shapes.py", "SHAPES = [{'size': 1 << 20}]")
    result = judged(runtime, root, "kernelbench-com", policy)
    assert result.status == status, result.findings
    assert "structure_mismatch" not in [each.code for each in result.findings]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "when", "status"),
    [
        ("solexecbench", "True", "runtime_error"),
        ("solexecbench", "len(calls) == 2", "pass"),
        ("flashinfer", "len(calls) < 5", "pass"),
    ],
)
def test_sol_execbench_forbids_a_new_thread_in_each_call(runtime, checkout, kind, when, status):
    start = "__import__('threading').Thread(target=__import__('time').sleep, args=(9,), daemon=True).start()"
    count = "(calls := vars(gather).setdefault('calls', [])).append(1)"
    result = judged(runtime, checkout(kind, f"({count} or ({when} and {start}) or 3)"), kind, kind)
    assert result.status == status, result.findings
    assert status == "pass" or "leaves a thread" in result.findings[0].message


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": ""}])
def test_a_source_without_content_is_read_from_beside_its_solution(write, content):
    solution = json.loads(json_solution(3))
    solution["sources"] = [{"path": "main.py", **content}, {"path": "__init__.py", "content": ""}]
    write("main.py", "def go(): ...")
    loaded = load_solution(write("solution.json", json.dumps(solution)))
    assert list(loaded.companions.values()) == ["def go(): ...", ""]


@pytest.mark.slow
def test_strict_adds_its_own_checks(runtime, checkout):
    # One element in 640 is wrong, and SOL-ExecBench allows one in a hundred.
    factor = "(3 + (len(x) > 9) * (__import__('torch').arange(x.numel()) == 5).view_as(x) * 50)"
    root = checkout("solexecbench", factor)
    assert [judged(runtime, root, "solexecbench", each).status for each in ("solexecbench", "strict")] == [
        "pass",
        "incorrect",
    ]


def test_an_error_names_the_line_inside_a_json_solution(runtime, checkout):
    first = judged(runtime, checkout("flashinfer", "(1 / 0)"), "flashinfer", "quick").findings[0]
    assert (first.code, first.file, first.line) == ("exception", "scale.json/lib/order.py", 2)


@pytest.mark.slow
def test_kernelbench_com_scores_by_the_peak_and_runs_its_stress_cases(runtime, checkout):
    kind = "kernelbench-com"
    right = judged(runtime, checkout(kind), kind, kind)
    shares = [
        8 * size / 2e6 / each.solution.median_ms for size, each in zip((400, 7), right.timings, strict=True)
    ]
    assert right.score == pytest.approx((shares[0] * shares[1]) ** 0.5)
    wrong = judged(runtime, checkout(kind, "3 + 1e-5"), kind, kind)
    assert wrong.status == "incorrect"
    assert "shape_2_tiny" in wrong.findings[0].message
    wrong_at_main = judged(runtime, checkout(kind, "3 + 1e-5 * (len(x) == 400)"), kind, kind)
    assert wrong_at_main.status == "incorrect"
    assert "main_tiny" in wrong_at_main.findings[0].message


@pytest.mark.parametrize(
    ("loops", "sizes"), [(2, {"main": 400, "shape_2": 7, "check_1": 9}), (3, {"main": 9})]
)
def test_a_slow_reference_runs_only_at_the_shapes_of_its_own_check(checkout, write, loops, sizes):
    root = checkout("kernelbench-com")
    nested = "".join(f"{' ' * depth}for _ in ():\n" for depth in range(loops)) + " " * loops + "pass"
    write("set/hard/01_triple/reference.py", MODEL.format("Model", 3) + nested)
    write("set/hard/01_triple/check.py", "def main():\n  check_shapes = [{'size': 9}]\n  check_correctness()")
    cases = catalog.find_problem("01_triple", root).cases
    assert {name: each["SIZE"] for name, each in cases.items() if "stress_case" not in each} == sizes
    assert [each["SIZE"] for each in cases.values() if "stress_case" in each] == [9]
    write("set/hard/01_triple/check.py", "assert is_within_band()")
    assert "rules of its own" in catalog.find_problem("01_triple", root).obstacle("9.0")


@pytest.mark.parametrize(
    ("last", "is_right"), [((1, 0), True), ((0, 1), True), ((0, 2), False), ((0, 3), False), ((0, -1), False)]
)
def test_indices_may_order_ties_in_any_way_and_must_all_be_right(last, is_right):
    rows = torch.tensor([[5.0, 5.0, 1.0]]).repeat(200, 1)
    values, indices = rows.topk(2)
    given = torch.cat([indices[:-1], torch.tensor([last])])
    with contextlib.nullcontext() if is_right else pytest.raises(AssertionError):
        assert all_close([values, indices], [values, given], {"other": {"atol": 0.1, "rtol": 0}}, [rows])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "status"), [("3", "pass"), ("4", "incorrect"), ("three", "compile_error")]
)
def test_flashinfers_own_binding_is_built(runtime, checkout, write, factor, status):
    root, solution = checkout("flashinfer"), json.loads(json_solution(3, language="cpp"))
    solution["spec"]["entry_point"] = "main.cpp::go"
    code = (SOURCES / "tvm_ffi.cpp").read_text().replace("* factor", f"* {factor}")
    write(
        f"set/{SETS['flashinfer'][1]}",
        json.dumps(solution | {"sources": [{"path": "main.cpp", "content": code}]}),
    )
    result = judged(runtime, root, "flashinfer", "flashinfer")
    assert result.status == status, result.findings
    assert status != "compile_error" or result.findings[0].message.startswith("main.cpp:12")


@pytest.mark.slow
def test_a_json_solution_in_cpp_is_built(runtime, checkout, write):
    root, solution = checkout("solexecbench"), json.loads(json_solution(3, destination_passing_style=False))
    solution["spec"]["entry_point"] = "main.cpp::go"
    code = """#include <torch/extension.h>
    torch::Tensor go(torch::Tensor x, torch::Tensor order, double factor) {
      return x.index_select(1, order) * factor;
    }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("go", &go); }"""
    write(
        f"set/{SETS['solexecbench'][1]}",
        json.dumps(solution | {"sources": [{"path": "main.cpp", "content": code}]}),
    )
    result = judged(runtime, root, "solexecbench", "quick")
    assert (result.status, result.custom_kernels.ran) == ("pass", True), result.findings


def test_what_a_set_forbids_or_needs_is_said(runtime, checkout, write):
    assert codes(
        judged(runtime, checkout("kernelbench-com", "torch.mul(3, 1)"), "kernelbench-com", "quick")
    ) == ["forbidden"]
    root = checkout("gpumode")
    write("set/problems/contest.yaml", "problems: [{directory: practice/triple, gpus: [MI300]}]")
    result = judged(runtime, root, "gpumode", "quick")
    assert (result.status, codes(result), "AMD" in result.findings[0].message) == (
        "not_run",
        ["unsupported_problem"],
        True,
    )


@pytest.mark.parametrize(
    ("kind", "file", "old", "new", "words"),
    [
        (
            "gpumode",
            "problems/practice/triple/task.yml",
            "benchmarks",
            "benchmark",
            "task.yml: the field `benchmarks` is missing",
        ),
        ("gpumode", "problems/practice/triple/task.yml", "offset", "off-set", "'off-set' can't be the name"),
        (
            "solexecbench",
            "examples/folder/definition.json",
            "int64",
            "long",
            "the field `inputs.order.dtype` is wrong",
        ),
        (
            "solexecbench",
            "examples/folder/definition.json",
            '["width"]',
            '["wide"]',
            "'wide', which is no axis",
        ),
        (
            "solexecbench",
            "examples/folder/workload.jsonl",
            '"rows": 40',
            "",
            "workload 2: the field `axes.rows` is missing",
        ),
        ("flashinfer", "solutions/ann/scale.json", "}]}", "},]}", "scale.json is not valid JSON"),
        ("solexecbench", "examples/folder/solution.json", "}]}", "", "solution.json is not valid JSON"),
        ("flashinfer", "solutions/ann/scale.json", "lib/order.py", "../order.py", "relative path"),
        ("flashinfer", "solutions/ann/scale.json", "main.py::", "other.py::", "`spec.entry_point`"),
        ("kernelbench-com", "hard/01_triple/shapes.py", "SHAPES", "SIZES", "`SHAPES` is missing"),
    ],
)
def test_a_malformed_file_is_named_with_its_field(checkout, kind, file, old, new, words):
    root = checkout(kind)
    (root / file).write_text((root / file).read_text().replace(old, new))
    with pytest.raises(UsageError, match=words.replace("[", ".")):
        catalog.find_solutions(catalog.find_problem(SETS[kind][0], root))


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_are_the_same_problem(checkout, kind, encoding):
    def hashes():
        return catalog.find_problem(SETS[kind][0], root).hash, load_solution(root / SETS[kind][1]).hash

    root = checkout(kind)
    before = hashes()
    for path in (each for each in root.rglob("*.*") if each.suffix != ".safetensors"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert hashes() == before


@pytest.mark.slow
def test_the_commands_take_a_checkout(checkout, write, tmp_path):
    root = checkout("flashinfer")
    write("brief.yaml", BRIEF_YAML)
    assert json.loads(run(tmp_path, "list", "--problems", root, "--json").stdout)["authors"] == ["ann"]
    for command in (
        ["gate"],
        ["batch", root / "solutions"],
        ["--problem", "scale", "--case", "all", "--traces", "t.jsonl"],
    ):
        done = run(tmp_path, *command, "--problems", root, *BRIEF_FLAGS, "--json")
        assert (done.returncode, json.loads(done.stdout)["author"]) == (0, "ann"), done.stderr
    traces = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert [(each["workload"], each["evaluation"]["status"]) for each in traces] == [
        (each, "PASSED") for each in WORKLOADS[::-1]
    ]


@pytest.mark.slow
def test_an_agent_gets_the_sets_own_form(checkout):
    with Evaluator(BRIEF, "cpu", checkout("gpumode")) as evaluator:
        tools = Toolbox(evaluator)
        assert "def ref_kernel" in tools.call("get_problem", {"problem": "triple"})["text"]
        reply = "Here it is.\n```python\ndef custom_kernel(data):\n    return data[0] * 3\n```"
        assert tools.call("run_correctness", {"problem": "triple", "kernel_code": reply})["status"] == "pass"


def test_kernels_of_other_languages_count_as_the_solutions_own():
    source = (
        "import torch, tilelang as T\nfrom cutlass import cute\ndef add(x): pass\nk = cupy.RawKernel(code,"
        " 'raw')"
    )
    assert languages_in([source]) == ["CuTe DSL", "TileLang"]
    names = [
        "add",
        "add_kernel",
        "_helion_add",
        "kernel_cutlass_add_tensor_0",
        "raw",
        "addmm",
        "at::add_kernel",
    ]
    assert list(filter(own_kernel_names([source]).fullmatch, names)) == names[:5]
