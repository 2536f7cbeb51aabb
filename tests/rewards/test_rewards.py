"""The reward functions, called as TRL and verl call them."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from conftest import BRIEF, BRIEF_YAML, DOUBLING, SCALING, solution_source

from harness import Evaluator, UsageError
from harness.evaluator import shared_evaluator
from harness.rewards.trl import make_reward

pytestmark = pytest.mark.slow

RIGHT = f"Here it is:\n```python\n{solution_source('return ops.scale(x)', SCALING)}```\n"
WRONG = solution_source("return x")


@pytest.fixture(scope="module")
def judge():
    with Evaluator(BRIEF, "cpu") as made:
        yield made


def test_grpo_takes_a_step_on_the_rewards(judge, tmp_path):
    trl = pytest.importorskip("trl")
    import datasets
    import tokenizers
    import transformers

    # Each token is a whole reply, so a random model writes both right and wrong kernels.
    words = ["<end>", "Write", RIGHT, WRONG]
    vocabulary = tokenizers.models.WordLevel({word: number for number, word in enumerate(words)}, "Write")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(vocabulary), eos_token="<end>", pad_token="<end>"
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.set_seed(0)
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(words), eos_token_id=0, **sizes)
    )
    kernel_reward, seen = make_reward(judge), []

    def recorded(completions, **columns):
        seen.extend(completions)
        return [0.0] * len(completions)

    settings = trl.GRPOConfig(
        tmp_path,
        max_steps=1,
        per_device_train_batch_size=10,
        num_generations=10,
        max_completion_length=1,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    dataset = datasets.Dataset.from_list([{"prompt": "Write", "problem": DOUBLING}])
    trainer = trl.GRPOTrainer(
        model, [kernel_reward, recorded], settings, train_dataset=dataset, processing_class=tokenizer
    )
    trainer.train()
    assert {RIGHT, WRONG} <= set(seen)
    assert trainer.state.log_history[0]["rewards/kernel_reward/mean"] > seen.count(RIGHT) / len(seen)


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


def test_verls_managers(write):
    module = importlib.import_module("harness.rewards.verl")
    settings = {"policy": str(write("brief.yaml", BRIEF_YAML)), "device": "cpu"}

    def as_naive(reply):
        return module.compute_score(
            data_source="kernels",
            solution_str=reply,
            ground_truth=DOUBLING,
            extra_info={"num_turns": None},
            reward_router_address="unused",
            **settings,
        )

    with shared_evaluator(**settings), ThreadPoolExecutor(2) as threads:
        scores = list(threads.map(as_naive, [RIGHT, WRONG]))
        scores += module.compute_scores(
            data_sources=numpy.array(["kernels"] * 2, dtype=object),
            solution_strs=[RIGHT, solution_source("return x.cuda() * 2")],
            ground_truths=[DOUBLING] * 2,
            extra_infos=numpy.array([{}, {}]),
            **settings,
        )
    assert [(min(1, each["score"]), each["acc"], each["judged"]) for each in scores] == [
        (1, 1, 1),
        (0, 0, 1),
        (1, 1, 1),
        (0, 0, 0),
    ]
