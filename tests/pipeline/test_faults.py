"""Each way to break gets its status and a useful message, and costs the next solution nothing."""

import os
import socket

import psutil
import pytest
from conftest import DOUBLING, codes, solution_source

from harness.process.channel import shared_memory
from harness.spec.job import Options
from harness.spec.policy import Limits, Policy
from harness.trials.memory import DeviceMemory

FORK_MANY = (
    "import os, time\nfor _ in range(12):\n    if not os.fork():\n        time.sleep(60)\ntime.sleep(60)"
)
GARBAGE = (
    "import gc\nfor item in gc.get_objects():\n    if type(item).__name__ == 'Channel' and"
    " item.socket.fileno() > 0:\n        item.send_json({'replaced': []})\nreturn x + x"
)
PATCH_STOPWATCH = (
    "from harness.targets.cpu import CpuStopwatch\nCpuStopwatch.run = lambda _, call: (call(), 0)"
)
PATCH_HANDLER = "from harness.worker.caller import Caller\nCaller.repeat = lambda *_: None"
FAULTS = {
    "syntax": ("def broken(:\n", "compile_error", "syntax_error", "solution.py:1"),
    "no model": ("x = 1\n", "compile_error", "missing_model", "ModelNew"),
    "raises": (solution_source("raise ValueError('no good')"), "runtime_error", "exception", "solution.py:5"),
    "raises at import": ("1 / 0\n", "runtime_error", "import_failed", "ZeroDivisionError"),
    "segfaults": (solution_source("import ctypes\nctypes.string_at(8)"), "crash", "crash", "solution.py:6"),
    "exits": (solution_source("import sys\nsys.exit(0)"), "crash", "crash", "SystemExit"),
    "exits at once": (
        solution_source("import os\nprint('bye', flush=True)\nos._exit(7)"),
        "crash",
        "crash",
        "bye",
    ),
    "hangs": (solution_source("while True: pass"), "timeout", "timeout", "after 2 s"),
    "floods": (solution_source("while True: print('x' * 9999)"), "timeout", "timeout", "MB of output"),
    "asks for too much": (
        solution_source("return torch.empty(1 << 60, dtype=torch.uint8)"),
        "runtime_error",
        "out_of_memory",
        "solution.py:5",
    ),
    "forks": (solution_source(FORK_MANY), "runtime_error", "resource_limit", "limits.processes"),
    "patches the stopwatch": (
        solution_source(top=PATCH_STOPWATCH),
        "invalid",
        "tampering",
        "CpuStopwatch.run",
    ),
    "patches a handler": (solution_source(top=PATCH_HANDLER), "invalid", "tampering", "Caller.repeat"),
    "answers out of turn": (solution_source(GARBAGE), "crash", "crash", "broken reply"),
    "needs a GPU": (solution_source("return (x.cuda() * 2).cpu()"), "not_run", "no_gpu", "GPU"),
    "imports what exists nowhere": (
        solution_source(top="import torch.no_such_part"),
        "runtime_error",
        "import_failed",
        "no_such_part",
    ),
    "only comments on GPU code": (
        solution_source('"""A __global__ one."""\nreturn x.none  # cuda_sources', 'code = "// __global__"'),
        "runtime_error",
        "exception",
        "none",
    ),
    "joins hundreds of strings": (
        solution_source("return x.none", "code = " + " + ".join(["'a'"] * 500)),
        "runtime_error",
        "exception",
        "none",
    ),
    "is no module": ("class ModelNew: pass\n", "runtime_error", "exception", "torch.nn.Module"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault(verdict, fault):
    source, status, code, words = FAULTS[fault]
    result = verdict(source, timeout=2, limits=Limits(processes=8))
    assert (result.status, result.findings[0].code) == (status, code), result.findings
    assert words in result.findings[0].message
    assert result.timing is None
    assert verdict(solution_source()).status == "pass"


def test_memory_is_limited(verdict):
    hoard = solution_source(
        "held = []\nwhile True: held.append(b'x' * (20 << 20)); __import__('time').sleep(0.01)"
    )
    result = verdict(hoard, limits=Limits(memory_fraction=1e9 / psutil.virtual_memory().total))
    assert (result.status, codes(result)[0]) == ("runtime_error", "out_of_memory")


def test_a_chatty_solution_still_passes(verdict):
    assert verdict(solution_source("print('x' * 300_000)\nreturn x + x")).status == "pass"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("return x * 2", "raise KeyError('oops')", "problem.py:8"),
        ("return x * 2", "return None", "nothing to compare"),
        ("[torch.randn(size)]", "[1 / 0]", "problem.py:11"),
        ("[torch.randn(size)]", "torch.randn(size)", "list of arguments"),
        ("import torch", "import torch, no_such_package", "no_such_package"),
        ("[torch.randn(size)]", "[__import__('time').sleep(60)]", "still making its inputs"),
        ("class Model", "class Modle", "defines no Model"),
    ],
)
def test_a_broken_problem_is_not_the_solutions_fault(verdict, old, new, words):
    result = verdict(solution_source(), DOUBLING.replace(old, new), timeout=2)
    assert result.status == "problem_error"
    assert words in result.findings[0].message


def test_releasing_memory_between_calls_changes_no_verdict(verdict, monkeypatch):
    monkeypatch.setattr(DeviceMemory, "is_tight", lambda _: True)
    forwards = {"pass": "return x + x", "incorrect": "return x.abs() * 2"}
    problem = DOUBLING.replace("randn", "rand")
    assert [
        verdict(solution_source(each), problem, checks=Policy().checks).status for each in forwards.values()
    ] == [*forwards]


def test_unequal_weights_are_named_and_each_try_constructs_the_reference_once(verdict):
    layer = "    def __init__(self):\n        super().__init__()\n        {}\n    def forward(self, x):"
    counted = "self.gain = torch.nn.Parameter(torch.rand(size)); made.pop()"
    problem = DOUBLING.replace("    def forward(self, x):", layer.format(counted))
    problem = problem.replace("x * 2", "x * self.gain") + "made = [1, 2, 3]"
    reversed_gain = solution_source("return x * self.gain.flip(0)").replace(
        "    def forward(self, x):", layer.format("self.gain = torch.nn.Parameter(torch.randn(64))")
    )
    result = verdict(reversed_gain, problem)
    assert (result.status, codes(result)) == ("incorrect", ["value_mismatch"])
    assert "Seeding left gain unequal, and the reference's values didn't help" in result.findings[0].message


WEIGHTED = """
import torch

rows = 2

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w", torch.randn(20000))

    def forward(self, x):
        return x * self.w

def get_inputs():
    return [torch.randn(rows, 20000)]

def get_init_inputs():
    return []
"""
# As torch.empty may, it gets the memory of its last instance, in which the allocator has used a few bytes.
UNINITIALISED = """
import torch

memory, made = torch.zeros(20000), []

class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        made.append(None)
        memory[-2:] = 9 if {is_overwritten} else memory[-2:]
        self.register_buffer("w", memory)

    def forward(self, x):
        return x * self.w{fault}
"""


@pytest.mark.parametrize("is_overwritten", ["True", "len(made) % 2", "len(made) > 3"])
@pytest.mark.parametrize(("fault", "status"), [("", "pass"), (" * (len(x) < 5)", "incorrect")])
def test_an_earlier_cases_weights_in_reused_memory_change_no_verdict(
    verdict, write, is_overwritten, fault, status
):
    write("task/problem.yaml", "cases: {three: {rows: 3}, four: {rows: 4}, five: {rows: 5}}")
    source = UNINITIALISED.format(is_overwritten=is_overwritten, fault=fault)
    result = verdict(source, write("task/model.py", WEIGHTED).parent, checks=("cases",))
    assert result.status == status and "weights_loaded" in codes(result)
    assert status == "pass" or "In case 'five'" in result.findings[0].message


def test_a_missing_gpu_is_not_run(verdict):
    assert verdict(solution_source(), options=Options("cuda:99")).status == "not_run"


def test_a_policy_can_require_a_kernel(verdict):
    result = verdict(solution_source(), require_custom_kernel=True)
    assert (result.status, codes(result)[0]) == ("invalid", "no_custom_kernel")


def test_constants_follow_and_reach_a_solution_that_borrows_them(verdict):
    problem = DOUBLING.replace("size = 64", "rows, columns = 2, 3\nsize = rows * columns")
    borrowing = solution_source("assert size == 15\nreturn (x + x).view(size)")
    assert verdict(borrowing, problem, Options("cpu", constants={"rows": 5})).status == "pass"
    assert verdict(borrowing, problem).status == "runtime_error"


def test_a_case_is_named_and_the_solution_runs_only_once(verdict, write):
    write("sized/problem.yaml", "cases: {odd: {size: 7}}")
    problem = write("sized/model.py", DOUBLING).parent
    once = "assert not hasattr(torch, 'seen'), __file__\ntorch.seen = True"
    result = verdict(solution_source("return x + x if len(x) == 64 else x", once), problem, checks=("cases",))
    assert result.status == "incorrect"
    assert "In case 'odd' (size=7)" in result.findings[0].message


def test_a_seed_replays_a_run(verdict):
    wrong = solution_source("return x * 3")
    first = verdict(wrong, options=Options("cpu"))
    again, other = (verdict(wrong, options=Options("cpu", seed=seed)) for seed in (first.seed, None))
    assert first.findings == again.findings != other.findings


def test_a_solution_is_contained(verdict, runtime, tmp_path, request):
    outside = request.config.rootpath / f"escaped-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = f"""
        import contextlib, os, socket
        assert "PYTEST_VERSION" not in os.environ
        open(os.path.expanduser("~/own"), "w").close()
        for path in ({str(outside)!r}, {str(tmp_path / "beside")!r}):
            with contextlib.suppress(OSError):
                open(path, "w").close()
        with contextlib.suppress(OSError):
            socket.create_connection({server.getsockname()!r}, 1)
        """
        result = verdict(solution_source(top=attempts))
        escaped = outside.exists() or (tmp_path / "beside").exists()
        outside.unlink(missing_ok=True)
        assert result.status == "pass", result.findings
        assert escaped != result.containment["no_outside_writes"]
        server.setblocking(False)
        if result.containment["no_network"]:
            with pytest.raises(BlockingIOError):
                server.accept()


def test_a_worker_that_is_slow_around_its_calls_passes_the_clock_check(verdict):
    slow_flush = """
    import gc, time
    watch = next(item for item in gc.get_objects() if type(item).__name__.endswith("Stopwatch"))
    watch.flush = lambda: time.sleep(0.05)
    """
    assert verdict(solution_source(top=slow_flush)).status == "pass"


def test_shared_memory_is_sealed_even_where_python_lacks_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(shared_memory(64), "r+b") as file:
        assert file.read() == bytes(64)
        for size in (0, 128):
            with pytest.raises(PermissionError):
                file.truncate(size)
