"""Captures public models, and judges each problem's reference against itself. It downloads the models."""

import argparse
import dataclasses
import subprocess
import sys
from collections import Counter
from pathlib import Path

from harness import Evaluator
from harness.spec import catalog

_START = """
import torch, transformers
device = "cuda" if torch.cuda.is_available() else "cpu"
model = transformers.{kind}.from_pretrained({name!r}).to(device)
tokens, pixels = torch.randint(1000, (2, 24), device=device), torch.randn(2, 3, 224, 224, device=device)
"""
_TEXT = "with torch.no_grad():\n    model(tokens), model(tokens[:1, :9])"
_IMAGES = "with torch.no_grad():\n    model(pixels)"
_STEP = "model.train()(tokens, labels=tokens).loss.backward()\ntorch.optim.SGD(model.parameters()).step()"
PROGRAMS = {
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2", _TEXT),
    "smollm2": ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", _TEXT),
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224", _IMAGES),
    "resnet": ("AutoModelForImageClassification", "microsoft/resnet-50", _IMAGES),
    "training": ("AutoModelForCausalLM", "distilbert/distilgpt2", _STEP),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    arguments = parser.parse_args()
    statuses: Counter[str] = Counter()
    with Evaluator(dataclasses.replace(catalog.find_policy("strict"), probes="none")) as evaluator:
        for label in arguments.programs:
            kind, name, work = PROGRAMS[label]
            program = [sys.executable, "-c", _START.format(kind=kind, name=name) + work]
            out = arguments.out / label
            subprocess.run(
                [sys.executable, "-m", "harness", "capture", "--out", out, "--", *program], check=True
            )
            for path in catalog.problems_in(out / "problems").values():
                result = evaluator.evaluate(path, "ModelNew = Model", timed=False)
                statuses[result.status] += 1
                cause = result.findings[0].message if result.status != "pass" else ""
                print(
                    f"{label}, {path.name}: {result.status} in {result.stages['total']:.0f} s {cause}",
                    flush=True,
                )
    print(dict(statuses))


if __name__ == "__main__":
    main()
