"""`generate` against a local endpoint that fails, stalls and limits its rate."""

import contextlib
import json
import os
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import BRIEF, BRIEF_FLAGS, BRIEF_YAML, DOUBLING, RIGHT, RUN, run, solution_source, stored_result
from hypothesis import given
from hypothesis import strategies as st

from harness import UsageError
from harness.generate.prompts import DEFAULT_TEMPLATE, Prompt
from harness.generate.summary import RunSummary
from harness.results.storage import read_folders
from harness.spec.job import Options
from harness.spec.problem import problem_from_text

KEY = "sk-not-to-be-written"
SPYING = solution_source(
    "raise RuntimeError(open('/proc/self/environ').read() + str(os.environ))", "import os"
)
WRONG = solution_source("return x * 3")


def completion(text, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return 200, json.dumps({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}})


@pytest.fixture
def endpoint(write):
    """Its `answer` turns a request's messages into a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(
                request := json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            )
            is_allowed = self.headers["Authorization"] == f"Bearer {KEY}"
            refusal = 401, json.dumps({"error": self.headers["Authorization"]})
            status, body = server.answer(request["messages"]) if is_allowed else refusal
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Retry-After-Ms", "10")
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    write("brief.yaml", BRIEF_YAML), write("twice.py", DOUBLING)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.flags = [
            "generate",
            "--endpoint",
            url,
            "--model",
            "org/tiny",
            "--problem",
            "twice.py",
            *BRIEF_FLAGS,
        ]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def environment(key=KEY):
    return {**os.environ, "OPENAI_API_KEY": key, "NO_PROXY": "127.0.0.1"}


def stored(folder):
    talks = [json.loads(path.read_text()) for path in sorted(folder.glob("out/conversations/*.jsonl"))]
    results = list(read_folders([folder / "out"], lambda *damage: pytest.fail(str(damage))))
    return talks, results, json.loads((folder / "out/summary.json").read_text())


@pytest.mark.slow
def test_an_endpoints_faults_count_against_no_kernel_and_a_cut_off_reply_does(endpoint, tmp_path):
    faults = [
        (500, "{}"),
        (429, "{}"),
        (200, "<html>"),
        (200, '{"choices": []}'),
        completion("x", "error"),
        None,
    ]
    first = [
        completion(RIGHT),
        completion(WRONG),
        completion(SPYING),
        completion(None),
        completion(RIGHT, "length"),
    ]

    def answer(messages):
        if faults:
            return faults.pop() or time.sleep(3) or (500, "{}")
        if len(messages) == 1:
            return first.pop()
        return completion(RIGHT if messages[1]["content"] == WRONG else "I can't (")

    endpoint.answer = answer
    more = "--samples 5 --turns 2 --request-timeout 1 --temperature 0.5 --parameter top_p=0.9"
    done = run(tmp_path, *endpoint.flags, *more.split(), env=environment())
    talks, results, summary = stored(tmp_path)
    assert (done.returncode, summary["unfinished"], len(results)) == (1, 0, 10), done.stderr
    assert [each["solved"] for each in summary["turns"]] == [0.2, 0.4]
    assert (summary["pass_at_k"]["1"], summary["pass_at_k"]["2"]) == pytest.approx((0.4, 0.7))
    assert (summary["fast_p"]["0"], summary["tokens"]) == (0.4, {"prompt": 1000, "completion": 70})
    firsts = Counter(each.findings[0].code for each in results if each.id.endswith("1") and not each.reward)
    assert firsts == dict.fromkeys(["value_mismatch", "exception", "missing_model", "truncated_reply"], 1)
    assert {(each["temperature"], each["top_p"]) for each in endpoint.requests} == {(0.5, 0.9)}
    told = {talk["turns"][0]["reply"]: talk["turns"][1]["prompt"] for talk in talks}
    assert "value_mismatch" in told[WRONG] and "expected" not in told[WRONG]
    assert not any(str(each.seed) in json.dumps(endpoint.requests) for each in results)
    written = [path.read_text() for path in tmp_path.glob("out/**/*.json*")]
    assert KEY not in "".join([done.stdout, done.stderr, *written])
    (board,) = json.loads(run(tmp_path, "leaderboard", "out", "--json").stdout)["boards"]
    assert [(each["author"], each["passed"]) for each in board["standings"]] == [("org/tiny", 1)]


@pytest.mark.slow
def test_a_run_that_is_killed_or_left_unanswered_loses_and_doubles_nothing(endpoint, tmp_path):
    given, allowed, release = [], [4], threading.Event()

    def answer(messages):
        if len(given) >= allowed[0]:
            release.wait(120)
            return 503, "{}"
        given.append(f"reply number {len(given)} (")
        return completion(given[-1])

    endpoint.answer = answer
    flags = [*endpoint.flags, *["--samples", "3", "--turns", "2", "--requests", "1", "--retries", "1"]]
    with subprocess.Popen([*RUN, *flags], cwd=tmp_path, env=environment()) as process:
        while len(endpoint.requests) < 5 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    release.set()
    unanswered = run(tmp_path, *flags, env=environment())
    summary = stored(tmp_path)[2]
    assert (unanswered.returncode, summary["unfinished"], summary["judged"]) == (3, 2, 1), unanswered.stderr
    allowed[0] = 99
    assert run(tmp_path, *flags, env=environment()).returncode == 1
    talks, results, summary = stored(tmp_path)
    turns = [turn for talk in talks for turn in talk["turns"]]
    assert sorted(turn["reply"] for turn in turns) == given and len(given) == len(results) == 6
    assert all((tmp_path / "out" / turn["result"]).is_file() for turn in turns)
    assert (summary["judged"], summary["resumed"], summary["unfinished"]) == (3, 1, 0)


def test_a_refused_key_stops_the_run_and_is_not_shown(endpoint, tmp_path):
    done = run(tmp_path, *endpoint.flags, "--samples", 50, "--requests", 2, env=environment("sk-another-key"))
    assert (done.returncode, len(endpoint.requests) <= 2) == (2, True)
    assert "Set OPENAI_API_KEY" in done.stderr and "sk-another" not in done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{source}", "never shows"),
        ("{{ sorce }}", "Did you mean 'source'"),
        ("\n{{1, 2}, {3}}", r"prompt.txt:2 "),
    ],
)
def test_a_bad_template_is_explained(write, text, words):
    with pytest.raises(UsageError, match=words):
        Prompt(write("prompt.txt", text), BRIEF, "a CPU", "C++")


@pytest.mark.parametrize(
    ("language", "device"),
    [
        pytest.param("C++", "cpu", marks=pytest.mark.slow),
        pytest.param("CUDA", "emulated", marks=pytest.mark.nvcc),
    ],
)
def test_the_prompts_example_passes(verdict, language, device, tmp_path):
    text = Prompt(DEFAULT_TEMPLATE, BRIEF, "a GPU", language).first(
        problem_from_text(DOUBLING, tmp_path / "p.py")
    )
    result = verdict(text[text.index("```python") :], options=Options(device))
    assert DOUBLING in text and (result.status, result.custom_kernels.ran) == ("pass", True), result.findings


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=6))
def test_the_share_solved_grows_to_pass_at_1(conversations):
    summary = RunSummary(4, as_kernelbench=False)
    for passes in conversations:
        summary.add([stored_result(status="pass" if each else "incorrect") for each in passes], resumed=False)
    shares = [each["solved"] for each in summary.as_dict()["turns"]]
    assert shares == sorted(shares) and shares[0] == sum(each[0] for each in conversations) / len(
        conversations
    )
    assert shares[-1] == pytest.approx(summary.as_dict()["pass_at_k"]["1"])
