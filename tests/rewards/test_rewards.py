"""The reward functions, under the real TRL and the real verl."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
import threading
import time

import numpy
import pytest
import torch
from conftest import BRIEF, BRIEF_YAML, DOUBLING, ROOT, SCALING, SOURCES, solution_source

from harness import Evaluator, UsageError
from harness.errors import JudgeUnavailableError
from harness.rewards import judging, verl
from harness.rewards.trl import make_reward

pytestmark = pytest.mark.slow

RIGHT = f"Here it is:\n```python\n{solution_source('return ops.scale(x)', SCALING)}```\n"
WRONG = solution_source("return x")


@pytest.fixture(scope="module")
def judge():
    with Evaluator(BRIEF, "cpu") as made:
        yield made


@pytest.fixture
def tokenizer(tmp_path):
    """The folder of a tokenizer whose tokens are whole replies, so a random model writes both kinds."""
    import tokenizers

    words = {word: number for number, word in enumerate(["<end>", "Write", RIGHT, WRONG])}
    (folder := tmp_path / "tokenizer").mkdir()
    tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "Write")).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>", "pad_token": "<end>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def test_two_grpo_processes_take_a_step_with_one_judge(tokenizer, write, tmp_path):
    pytest.importorskip("trl")
    write("brief.yaml", BRIEF_YAML), write("twice.py", DOUBLING)
    launch = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 --standalone"
    command = [sys.executable, *launch.split(), SOURCES / "grpo.py"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    scored = [pair for each in ranks for pair in each["scored"]]
    assert {(reply, reward > 1) for reply, reward in scored} >= {(RIGHT, True), (WRONG, False)}
    assert all((reward > 0) == (reply == RIGHT) for reply, reward in scored)
    assert ranks[0]["logged"] == pytest.approx(numpy.mean([reward for _, reward in scored]))
    assert sorted(each["has_children"] for each in ranks) == [False, True]
    assert all(each["has_learnt"] for each in ranks)


def test_a_reply_is_text_and_a_missing_verdict_is_none(judge, write, caplog):
    conversation = [
        {"role": "assistant", "content": WRONG},
        {"role": "tool", "content": "incorrect"},
        {"role": "assistant", "content": [{"type": "text", "text": RIGHT}]},
    ]
    failures = [str(write("right.py", RIGHT)), "", "x" * (2 << 20)]
    completions = [conversation, *failures, solution_source("return x.cuda() * 2")]
    first, *rest = make_reward(judge, problem=DOUBLING)(prompts=[], completions=completions)
    assert (first > 1, rest) == (True, [0, 0, 0, None])
    assert "1 of 5 replies got no verdict" in caplog.text
    with pytest.raises(UsageError, match="no column 'problem'"):
        make_reward(judge)(completions=[RIGHT], task=[DOUBLING])


def test_a_pickled_reward_function_keeps_its_settings(judge):
    copy = pickle.loads(pickle.dumps(make_reward(judge, column="task")))
    assert (copy.__name__, copy(completions=["x" * (2 << 20)], task=[DOUBLING])) == ("kernel_reward", [0])
    assert pickle.loads(pickle.dumps(judge)).policy == BRIEF


def test_a_judge_that_is_away_is_tried_again_and_then_stops_the_run(monkeypatch, caplog):
    monkeypatch.setattr(judging, "RETRY_SECONDS", (0, 0))
    with pytest.raises(JudgeUnavailableError, match="cuda:99 was asked for"):
        verl.compute_scores(["kernels"], [RIGHT], [DOUBLING], device="cuda:99")
    assert caplog.text.count("is tried again") == 2


@pytest.fixture
def cluster(monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # The GPU exists only in Ray's books.
    ray.init(
        "local",
        num_cpus=1,
        num_gpus=1,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
    )
    yield ray
    ray.shutdown()


def verl_batch(tokens):
    from verl import DataProto

    replies, count = torch.tensor(tokens)[:, None], len(tokens)
    tensors = {"prompts": replies, "responses": replies, "attention_mask": torch.ones(count, 2, dtype=int)}
    columns = {"data_source": ["kernels"] * count, "reward_model": [{"ground_truth": DOUBLING}] * count}
    return DataProto.from_dict(tensors, {name: numpy.array(each, object) for name, each in columns.items()})


def test_verls_workers_share_one_judge_and_keep_off_the_trainers_gpu(cluster, tokenizer, write, monkeypatch):
    loop = pytest.importorskip("verl.experimental.reward_loop.reward_loop")
    from omegaconf import OmegaConf

    def judges():
        named = cluster.util.list_named_actors(all_namespaces=True)
        return [cluster.get_actor(**each) for each in named if each["namespace"] == "kernel-harness"]

    guide = (ROOT / "docs/training.md").read_text().partition("```yaml")[2].partition("```")[0]
    own = {"policy": str(write("brief.yaml", BRIEF_YAML)), "device": "cpu"}
    config = OmegaConf.merge(
        {"reward": OmegaConf.load(f"{sys.modules['verl'].__path__[0]}/trainer/config/reward/reward.yaml")},
        OmegaConf.create(guide),
        {"reward": {"custom_reward_function": {"reward_kwargs": own}}},
        {"actor_rollout_ref": {"model": {"path": str(tokenizer), "tokenizer_path": None}}},
    )

    async def scores_of(tokens):
        return await loop.RewardLoopWorker(config).compute_score_batch(verl_batch(tokens))

    def kill_judge():
        while not (found := judges()):
            time.sleep(0.1)
        cluster.kill(found[0])

    monkeypatch.setattr(judging, "RETRY_SECONDS", (1, 1, 1))
    threading.Thread(target=kill_judge, daemon=True).start()
    scores = [each["reward_extra_info"] for each in asyncio.run(scores_of([2, 3]))]
    assert [(min(1, each["score"]), each["acc"], each["judged"]) for each in scores] == [(1, 1, 1), (0, 0, 1)]
    other_worker = cluster.remote(verl.compute_score).remote("kernels", RIGHT, DOUBLING, **own)
    assert cluster.get(other_worker)["score"] > 1 and len(judges()) == 1

    cluster.get(cluster.util.placement_group([{"GPU": 1}]).ready())
    while cluster.available_resources().get("GPU"):
        time.sleep(0.1)
    with pytest.raises(JudgeUnavailableError, match=r"holds every GPU.*n_gpus_per_node"):
        verl.compute_score("kernels", RIGHT, DOUBLING)
