"""Scores right and wrong C++ replies through verl's own reward workers, on a local Ray cluster."""

import argparse
import secrets
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy
import ray
import torch
import verl
from omegaconf import OmegaConf
from transformers import AutoTokenizer
from verl.experimental.reward_loop.reward_loop import RewardLoopManager

_PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.randn(4096)]
"""
_REPLY = """```python
import torch
from torch.utils.cpp_extension import load_inline
ops = load_inline("scale", "at::Tensor scale(at::Tensor x) {{ return x * {}; }} // {}", functions="scale")
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ops.scale(x)
```"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--replies", type=int, default=32)
    parser.add_argument("--ray", help="as in reward_kwargs")
    arguments = parser.parse_args()
    function = {"path": "pkg://harness.rewards.verl", "reward_kwargs": {"ray": arguments.ray}}
    config: Any = OmegaConf.merge(
        {"reward": OmegaConf.load(Path(verl.__path__[0], "trainer/config/reward/reward.yaml"))},
        {"reward": {"custom_reward_function": function}},
        {"actor_rollout_ref": {"model": {"path": arguments.tokenizer, "tokenizer_path": None}}},
    )
    # Each worker gets a run of replies, and so both kinds.
    factors = [2 + number % 2 for number in range(arguments.replies)]
    replies = [_REPLY.format(each, secrets.token_hex()) for each in factors]
    tokens = AutoTokenizer.from_pretrained(arguments.tokenizer)(replies, padding=True, return_tensors="pt")
    mask = tokens.attention_mask
    batch = verl.DataProto.from_dict(
        {
            "prompts": mask[:, :1],
            "responses": tokens.input_ids,
            "attention_mask": torch.cat([mask[:, :1], mask], 1),
        },
        {
            "data_source": numpy.array(["kernels"] * len(replies), object),
            "reward_model": numpy.array([{"ground_truth": _PROBLEM}] * len(replies), object),
        },
    )
    ray.init("local", include_dashboard=False, num_cpus=16, object_store_memory=200 << 20)
    manager, started = RewardLoopManager(config), time.monotonic()
    scores = manager.compute_rm_score(batch).non_tensor_batch
    outcomes = Counter(
        "true" if judged and (score >= 1 if factor == 2 else score == 0) else "false"
        for factor, score, judged in zip(factors, scores["score"], scores["judged"], strict=True)
    )
    actors = Counter(
        each["name"].rsplit("-", 1)[0].rstrip("_0123456789") for each in ray.util.list_named_actors(True)
    )
    print(f"scores: {dict(outcomes)} in {time.monotonic() - started:.0f} s; actors: {dict(actors)}")


if __name__ == "__main__":
    main()
