"""The HTTP server, as a real process on loopback."""

import contextlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from conftest import BRIEF_YAML, DOUBLING, RUN, running_names, solution_source

from harness.serve.tools import TOOLS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("server")]

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), timeout=3) as (_, made):
        yield made


@contextlib.contextmanager
def serving(folder, timeout):
    (folder / "problems").mkdir()
    (folder / "problems/twice.py").write_text(DOUBLING)
    (folder / "brief.yaml").write_text(BRIEF_YAML)
    flags = f"serve --port 0 --queue 3 --policy brief.yaml --device cpu --timeout {timeout}"
    environment = {**os.environ, "KERNEL_HARNESS_TOKEN": ""}
    server = psutil.Popen(
        [*RUN, *flags.split()], cwd=folder, env=environment, stderr=subprocess.PIPE, text=True
    )
    words = server.stderr.readline().split()
    assert words[2].startswith("http://127.0.0.1:")
    with httpx.Client(
        base_url=words[2], headers={"Authorization": f"Bearer {words[-1]}"}, timeout=120, trust_env=False
    ) as made:
        try:
            yield server, made
        finally:
            descendants = server.children(recursive=True)
            server.terminate()
    assert "Traceback" not in server.communicate()[1]
    psutil.wait_procs(descendants, timeout=10)
    assert running_names(descendants) == []


def check(client, forward, **options):
    return client.post(
        "/tools/run_correctness",
        json={"problem": "twice", "kernel_code": solution_source(forward)},
        **options,
    )


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Bearer é".encode()])
def test_every_tool_needs_the_token(client, header):
    assert {
        client.post(f"/tools/{name}", headers={"Authorization": header}).status_code for name in TOOLS
    } == {401}


def test_it_describes_itself(client):
    assert client.get("/health").json()["status"] == "ok"
    assert set(client.get("/openapi.json").json()["paths"]) == {
        "/health",
        *(f"/tools/{name}" for name in TOOLS),
    }
    assert "twice" in client.post("/tools/list_problems").json()["problems"]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"{", 400),
        (b'{"kernel_code": "", "problem": "problems/twice.py"}', 400),
        (iter([b" " * (1 << 20)] * 3), 413),
    ],
)
def test_bad_requests(client, content, code):
    response = client.post("/tools/run_correctness", content=content)
    assert (response.status_code, set(response.json())) == (code, {"status", "text"})


def test_a_full_queue_answers_429_and_the_rest_get_their_own_answers(client):
    forwards = {"timeout": "while True: pass", "crash": "__import__('os').abort()", "pass": "return x + x"}
    with ThreadPoolExecutor(3) as pool:
        answers = {status: pool.submit(check, client, forward) for status, forward in forwards.items()}
        while client.get("/health").json()["queued"] < 3:
            assert not any(answer.done() for answer in answers.values())
            time.sleep(0.01)
        assert check(client, "return x").status_code == 429
    assert [answer.result().json()["status"] for answer in answers.values()] == list(forwards)
    assert check(client, "return x").json()["status"] == "incorrect"


def test_abandoned_requests_are_dropped_and_sigterm_answers_the_rest(tmp_path):
    with ThreadPoolExecutor(2) as pool, serving(tmp_path, timeout=1e6) as (server, client):
        for abandoned in [pool.submit(check, client, "while True: pass", timeout=1) for _ in range(2)]:
            assert isinstance(abandoned.exception(), httpx.ReadTimeout)
        assert check(client, "return x + x").json()["status"] == "pass"
        answers = []
        for forward in ("__import__('time').sleep(0.5)\nreturn x", "while True: pass"):
            answers.append(pool.submit(check, client, forward))
            while client.get("/health").json()["queued"] < len(answers):
                time.sleep(0.01)
        server.terminate()
        assert [answer.result().json()["status"] for answer in answers] == ["incorrect", "shutting_down"]
