"""Runs a Llama-style model with random weights. It knows nothing of the harness."""

import torch
from transformers import LlamaConfig, LlamaModel


def build(device: str) -> tuple[torch.nn.Module, dict[str, object]]:
    """Return the model and its inputs. On the CPU both are small."""
    hidden, layers, tokens = (2048, 8, 2048) if device == "cuda" else (256, 2, 12)
    config = LlamaConfig(
        hidden_size=hidden,
        intermediate_size=4 * hidden,
        num_hidden_layers=layers,
        num_attention_heads=hidden // 128,
        use_cache=False,
    )
    with torch.device(device):
        return LlamaModel(config).bfloat16().eval(), {
            "input_ids": torch.randint(config.vocab_size, (4, tokens))
        }


if __name__ == "__main__":
    model, inputs = build("cuda" if torch.cuda.is_available() else "cpu")
    with torch.no_grad():
        for _ in range(3):
            model(**inputs)
