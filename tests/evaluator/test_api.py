"""The Python API, and the tools that are built on it."""

import asyncio
import json
import unittest
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from conftest import BRIEF, DOUBLING, RIGHT, RUN, run, running_names, solution_source, stored_result

import harness
from harness.results.schema import CustomKernels
from harness.serve.tools import TOOLS, Toolbox
from harness.testing import assert_correct


@pytest.mark.slow
def test_each_thread_gets_its_own_answer_and_the_callers_seed_is_kept(evaluator):
    sources = {
        "pass": RIGHT,
        "incorrect": solution_source("return x"),
        "crash": solution_source("__import__('os').abort()"),
        "compile_error": "def broken(:",
    }
    before = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda source: evaluator.evaluate(DOUBLING, source), [*sources.values()] * 2))
    assert [result.status for result in results] == [*sources] * 2
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.slow
def test_the_references_worker_is_reused_and_forgets_its_last_seed(evaluator):
    problem = DOUBLING.replace("return x * 2", "return x * offset").replace(
        "size = 64", "size = 64\noffset = torch.rand(1) + 1"
    )
    workers = []
    for seed in range(4):
        assert evaluator.evaluate(problem, solution_source("return offset * x"), seed=seed).status == "pass"
        workers.append(
            {each.pid for each in psutil.Process().children(recursive=True) if running_names([each])}
        )
    assert (workers[1] - workers[0]) & workers[2] & workers[3]


@pytest.mark.parametrize(
    ("result", "reward"),
    [
        (stored_result(speedup=3), 4),
        (stored_result(speedup=1.01), 2),
        (stored_result(timing=None), 1),
        (stored_result(custom_kernels=CustomKernels(False, 0, [])), 0),
        (stored_result(status="timeout"), 0),
        (stored_result(status="harness_error"), None),
        (stored_result(status="not_run"), None),
    ],
)
def test_reward(result, reward):
    assert harness.reward(result) == reward


@pytest.mark.slow
def test_assert_correct():
    options = {"device": "cpu", "policy": BRIEF, "seed": 1}
    assert assert_correct(DOUBLING, RIGHT, **options).status == "pass"
    with pytest.raises(AssertionError, match="All 64 elements are wrong"):
        assert_correct(DOUBLING, solution_source("return x"), **options)
    with pytest.raises(unittest.SkipTest, match="GPU"):
        assert_correct(DOUBLING, solution_source("return x.cuda()"), require_run=False, **options)


@pytest.mark.parametrize("output", ["x * 0 + 7654.25", "7654.25", "(x * 0 + 7654.25).sum() / 64"])
@pytest.mark.slow
def test_a_reply_holds_no_seed_and_no_expected_value(evaluator, output):
    problem, wrong = (
        DOUBLING.replace("x * 2", output),
        solution_source(f"return {output.replace('7654', '1')}"),
    )
    assert "7654.25" in evaluator.evaluate(problem, wrong).findings[0].message
    reply = Toolbox(evaluator, problem).call("run_correctness", {"kernel_code": wrong})
    assert (reply["status"], reply["reward"], "1.25" in reply["text"]) == ("incorrect", 0, True)
    assert not any(word in json.dumps(reply) for word in ("7654", "seed", "\\u000"))


@pytest.mark.slow
def test_from_an_error_to_a_profile(evaluator):
    toolbox = Toolbox(evaluator, DOUBLING)
    broken = toolbox.call("compile_kernel", {"kernel_code": RIGHT.replace("x * 2", "y * 2")})
    assert (broken["status"], "kernel.py:4: 'y' was not declared" in broken["text"]) == (
        "compile_error",
        True,
    )
    compiled, checked, timed, profiled = (
        toolbox.call(name, {"kernel_code": RIGHT}) for name in list(TOOLS)[:4]
    )
    assert [reply["status"] for reply in (compiled, checked, timed, profiled)] == ["compiled", *["pass"] * 3]
    assert {reply["build"]["path"] for reply in (checked, timed, profiled)} == {"cache"}
    assert ("speedup" in checked, timed["speedup"] > 0) == (False, True)
    assert [
        [(each["name"], each["launches"]) for each in profiled["profile"][side]]
        for side in ("reference", "solution")
    ] == [[("aten::mul", 1)], [("scale", 1)]]


@pytest.mark.parametrize(
    ("fixed", "arguments", "words"),
    [
        ("resnet_block", {"kernel_code": "", "problem": "generator_loss"}, "The host has chosen"),
        ("resnet_block", {"kernel_code": "", "policy": "quick"}, "Unknown argument"),
        (None, {"kernel_code": "", "problem": __file__}, "Unknown problem"),
        (None, {"kernel_code": "", "problem": DOUBLING}, "Unknown problem"),
        (None, {"kernel_code": ""}, "No problem is chosen"),
        ("resnet_block", {"kernel_code": "#" * (2 << 20)}, "1 MiB"),
        (None, {"kernel_code": 1}, "must be a string"),
        (None, {}, "needs `kernel_code`"),
        (None, [], "JSON object"),
    ],
)
def test_an_agent_cannot_change_the_task(evaluator, fixed, arguments, words):
    reply = Toolbox(evaluator, fixed).call("run_benchmark", arguments)
    assert (reply["status"], words in reply["text"]) == ("bad_request", True)


@pytest.mark.slow
def test_the_tool_command(tmp_path):
    done = run(tmp_path, "tool", "compile_kernel", input=json.dumps({"kernel_code": RIGHT}))
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "compiled")
    done = run(tmp_path, "tool", "get_problem", input="{")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (2, "bad_request")


@pytest.mark.slow
def test_the_profile_command_writes_a_trace(write, tmp_path):
    files = "--problem", write("twice.py", DOUBLING), "--solution", write("solution.py", RIGHT)
    done = run(tmp_path, "profile", *files, "--device", "cpu", "--trace", "trace.json", "--sanitize")
    assert (done.returncode, "bound: " in done.stdout, "not_sanitized" in done.stdout) == (0, True, True)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["pid"]) for event in events if event["ph"] == "X"] == [
        ("aten::mul", 1),
        ("scale", 2),
    ]


@pytest.mark.slow
def test_mcp_with_its_own_client(write):
    mcp, anyio = pytest.importorskip("mcp"), pytest.importorskip("anyio")
    flags = ["mcp", "--problem", str(write("twice.py", DOUBLING)), "--policy", "quick", "--device", "cpu"]
    flags += ["--timeout", "1e6"]

    async def converse():
        async with (
            asyncio.timeout(300),
            mcp.Client(mcp.StdioServerParameters(command=RUN[0], args=[*RUN[1:], *flags])) as client,
        ):
            assert [tool.name for tool in (await client.list_tools()).tools] == list(TOOLS)
            assert "return x * 2" in (await client.call_tool("get_problem", {})).content[0].text
            noisy = solution_source("print('noise')\nraise ValueError('\\ud800')")
            wrong = await client.call_tool("run_correctness", {"kernel_code": noisy})
            assert (wrong.is_error, wrong.structured_content["status"]) == (False, "runtime_error")
            assert (await client.call_tool("run_correctness", {})).is_error

            # The hanging call is cancelled once it reports that it runs. The next would wait for it.
            with anyio.CancelScope() as scope:

                async def on_progress(progress, total, message):
                    if message == "checking":
                        scope.cancel()

                hangs = {"kernel_code": solution_source("while True: pass")}
                await client.call_tool("run_correctness", hangs, progress_callback=on_progress)
            right = await client.call_tool("run_correctness", {"kernel_code": solution_source()})
            assert (scope.cancelled_caught, right.structured_content["status"]) == (True, "pass")

    anyio.run(converse)
