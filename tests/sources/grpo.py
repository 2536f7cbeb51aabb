"""One step of GRPO on a tiny model, for torchrun. Each process writes down what it saw."""

import json
import os
import pickle
from pathlib import Path

import datasets
import psutil
import transformers
import trl

from harness import Evaluator
from harness.rewards.trl import make_reward

kernel_reward = pickle.loads(pickle.dumps(make_reward(Evaluator("brief.yaml", "cpu"))))
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
transformers.set_seed(0)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4, eos_token_id=0, **sizes))
before = model.lm_head.weight.clone()
settings = trl.GRPOConfig(
    "out",
    max_steps=1,
    per_device_train_batch_size=4,
    num_generations=8,
    max_completion_length=1,
    logging_steps=1,
    use_cpu=True,
    bf16=False,
    save_strategy="no",
    report_to="none",
)
dataset = datasets.Dataset.from_list([{"prompt": "Write", "problem": "twice.py"}])
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained("tokenizer")
scored, call = [], type(kernel_reward).__call__


def recorded(self, completions, **columns):
    rewards = call(self, completions, **columns)
    scored.extend(zip(completions, rewards, strict=True))
    return rewards


type(kernel_reward).__call__ = recorded
trainer = trl.GRPOTrainer(model, kernel_reward, settings, train_dataset=dataset, processing_class=tokenizer)
trainer.train()
seen = {
    "scored": scored,
    "logged": trainer.state.log_history[0]["rewards/kernel_reward/mean"],
    "has_children": any("harness" in " ".join(each.cmdline()) for each in psutil.Process().children()),
    "has_learnt": not before.equal(model.lm_head.weight),
}
Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen))
