"""A real Ray cluster of two nodes on loopback, each with a build cache of its own."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time

import psutil
import pytest
from conftest import BRIEF_YAML, DOUBLING, ROOT, RUN, solution_source

from harness.results.schema import EvaluationError
from harness.results.storage import cache_root

pytestmark = pytest.mark.slow
cluster_utils = pytest.importorskip("ray.cluster_utils")

BUILD = """
from pathlib import Path
from torch.utils.cpp_extension import load_inline
ops = load_inline("scale", Path(__file__).with_name("scale{0}.cpp").read_text(), functions="scale")
"""


@pytest.fixture
def nodes(runtime, tmp_path, monkeypatch):
    """The cluster, and its node that only builds."""
    runtime.builds.kit(print)
    kits = cache_root() / "kits"

    def start(name, **resources):
        (tmp_path / name).mkdir()
        (tmp_path / name / "kits").symlink_to(kits)
        monkeypatch.setenv("KERNEL_HARNESS_CACHE", str(tmp_path / name))
        return cluster.add_node(
            node_ip_address="127.0.0.1",
            num_cpus=1,
            object_store_memory=100 << 20,
            include_dashboard=False,
            **resources,
        )

    monkeypatch.setenv("RAY_health_check_period_ms", "500")
    cluster = cluster_utils.Cluster()
    try:
        start("judge", resources={"judge": 1})
        yield cluster, start("builder")
    finally:
        cluster.shutdown()


def test_a_lost_nodes_work_is_retried_and_a_crash_is_not(nodes, write, tmp_path):
    cluster, builder = nodes
    write("brief.yaml", BRIEF_YAML)
    write("problems/level1/1_Twice.py", DOUBLING)
    for sample in range(10):
        write(
            f"run/scale{sample}.cpp",
            f"torch::Tensor scale(torch::Tensor x) {{ return x * 2; }} // {secrets.token_hex()}",
        )
        forward = "__import__('os').abort()" if sample == 1 else "return ops.scale(x)"
        write(
            f"run/level_1_problem_1_sample_{sample}_kernel.py", solution_source(forward, BUILD.format(sample))
        )
    flags = ["--problems", "problems", "--out", "out", "--policy", "brief.yaml", "--device", "cpu", "--json"]
    batch = psutil.Popen(
        [*RUN, "batch", "run", *flags, "--ray", cluster.address], cwd=tmp_path, stdout=subprocess.PIPE
    )

    def builds(name):
        return {path.name for path in (tmp_path / name).glob("builds/[!.]*")}

    while not builds("builder") & builds("judge"):
        assert batch.poll() is None
        time.sleep(0.05)
    cluster.remove_node(builder, allow_graceful=False)
    assert len(builds("builder")) < 10
    results = sorted(
        map(json.loads, batch.communicate(timeout=300)[0].splitlines()),
        key=lambda each: each["solution"]["name"],
    )
    assert [result["status"] for result in results] == ["pass", "crash", *["pass"] * 8]
    assert results[1]["findings"][0]["file"] == "run/level_1_problem_1_sample_1_kernel.py"
    # The judge used what it was sent, and built only the rest.
    assert builds("judge") == {key for result in results for key in result["build"]["keys"]}
    shipped = builds("builder") & builds("judge")
    assert all(
        (tmp_path / "judge/builds" / key).read_bytes() == (tmp_path / "builder/builds" / key).read_bytes()
        for key in shipped
    )


def test_a_batch_says_that_another_job_holds_the_gpus_and_then_gives_up(monkeypatch):
    import ray

    from harness.scheduling import cluster

    monkeypatch.setattr(cluster, "_MAX_IDLE_SECONDS", 3)
    monkeypatch.setattr(cluster, "_REPORT_SECONDS", 0)
    options = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20, "include_dashboard": False}
    nodes, messages = (
        cluster_utils.Cluster(True, head_node_args={"num_cpus": 0, "num_gpus": 1, **options}),
        [],
    )
    try:
        batch = cluster.Cluster(nodes.address, "cuda", messages.append)
        batch._join()
        ray.get(ray.util.placement_group([{"GPU": 1}]).ready())
        while ray.available_resources().get("GPU"):
            time.sleep(0.05)
        with pytest.raises(EvaluationError, match="other Ray jobs hold"):
            while not batch.discover(0):
                time.sleep(0.1)
        assert "other Ray jobs hold" in messages[-1]
    finally:
        ray.shutdown()
        nodes.shutdown()


def test_a_batch_gives_up_on_an_address_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        script = (
            "from harness.scheduling import cluster; cluster._JOIN_SECONDS = 1;"
            f"cluster.Cluster('127.0.0.1:{silent.getsockname()[1]}', 'cpu', print).discover(0)"
        )
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert "didn't answer within 1 s. Check the address" in done.stderr


TRAINER = """
import sys, ray, harness
ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
with harness.Evaluator("brief.yaml", "cpu", ray="auto") as evaluator:
    results = evaluator.evaluate_many((sys.argv[1], source) for source in sys.argv[2:])
print(*(result.status for result in results), ray.is_initialized())
"""


def test_an_evaluator_uses_and_keeps_its_callers_connection(runtime, write, tmp_path):
    runtime.builds.kit(print)
    write("brief.yaml", BRIEF_YAML)
    command = [sys.executable, "-c", TRAINER, DOUBLING, solution_source(), solution_source("return x")]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "RAY_USAGE_STATS_ENABLED": "0"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.stdout.split()[-3:] == ["pass", "incorrect", "True"], done.stderr
