"""Puts the proven solutions into the model, and times it beside the eager and the compiled model."""

import statistics
import time
from pathlib import Path

import torch
from infer import build

import harness

ROUNDS = 50

if not torch.cuda.is_available():
    raise SystemExit("This needs a GPU.")
model, inputs = build("cuda")


def median_ms(timed: torch.nn.Module) -> float:
    times = []
    with torch.no_grad():
        for _ in range(ROUNDS):
            started = time.perf_counter()
            timed(**inputs)
            torch.cuda.synchronize()
            times.append((time.perf_counter() - started) * 1e3)
    return statistics.median(times)


# These come first, because a function is swapped for every model in the process.
medians = {"eager": median_ms(model), "torch.compile": median_ms(torch.compile(model))}
print(harness.apply(model, Path(__file__).parent, inputs))
medians["swapped"] = median_ms(model)
for name, ms in medians.items():
    print(f"{name}: {ms:.2f} ms, {medians['eager'] / ms:.2f}x")
