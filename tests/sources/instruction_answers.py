"""Runs the lines of instructions.txt on edge values and seeded random ones.

Run this file on a GPU to record its answers. The tests import it in a solution's worker, and compare.
"""

import functools
import itertools
import math
import random
import re
from pathlib import Path

import numpy
import torch
from torch.utils.cpp_extension import load_inline

HERE = Path(__file__).parent
ANSWERS = HERE / "instruction_answers.npz"
COUNT = 256
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


def expanded(line):
    parts = re.split(r"\((.*?)\)", line)
    choices = [part.split("|") if number % 2 else [part] for number, part in enumerate(parts)]
    return ["".join(each) for each in itertools.product(*choices)]


TEXT = (HERE / "instructions.txt").read_text()
LINES = [each for line in TEXT.splitlines() if line and line[0] != "#" for each in expanded(line)]
KINDS = sorted({line.split()[0] for line in LINES})


def triples(edges, draw):
    """Return every pair of edge values with a third operand of either sort, and then random operands."""
    pairs = [
        (*pair, (edges[n * 5 % len(edges)], draw())[n % 2])
        for n, pair in enumerate(itertools.product(edges, edges))
    ]
    return [*pairs, *((draw(), draw(), draw()) for _ in range(COUNT - len(pairs)))]


def operands(kind):
    """Return the bits of A, B and C, with one column for each thread."""
    source = random.Random(kind)
    if kind[0] == "s":
        bits = int(kind[1:])
        top = 2 ** (bits - 1)
        edges = [0, 1, -1, 2, -7, 31, 32, 33, 64, 255, top - 1, -top, 1 - top, top // 3]
        return torch.tensor(
            triples(edges, lambda: (source.getrandbits(bits) - top) >> source.choice((0, 9)))
        ).T
    dtype = FLOATS[kind.removeprefix("whole_")]
    if kind.startswith("whole_"):
        # Sums of these are exact in any order.
        rows = triples([], lambda: source.randint(-4, 4))
    else:
        limits = torch.finfo(dtype)
        edges = [0.0, -0.0, 1, -1, 0.5, -2.5, 1 + limits.eps, 2.0**31, math.inf, -math.inf, math.nan]
        edges += [limits.max, limits.tiny, -limits.tiny / 4]
        rows = triples(edges, lambda: source.uniform(-4, 4) * 2.0 ** source.choice((0, 0, -12, 12)))
    values = torch.tensor(rows, dtype=torch.float64).T.to(dtype)
    # A register that has room for several numbers gets other threads' too.
    lanes = torch.stack([values.roll(17 * lane, 1) for lane in range(8 // dtype.itemsize)], -1)
    return lanes.contiguous().view(torch.int64)[..., 0]


@functools.cache
def computed():
    calls = (
        f'RUN({row}, {KINDS.index(line.split()[0])}, "{line.partition(": ")[2]}")'
        for row, line in enumerate(LINES)
    )
    source = f"#define INSTRUCTIONS {' '.join(calls)}\n{(HERE / 'instructions.cu').read_text()}"
    out = torch.zeros(len(LINES), COUNT, dtype=torch.int64, device="cuda")
    load_inline("instructions", "", source).run(torch.stack(list(map(operands, KINDS))).cuda(), out)
    return dict(zip(LINES, out.cpu(), strict=True))


def agree(line, recorded, found):
    """Return for each thread whether the bits are equal. NaNs may differ, and approximations a little."""
    kind, result = line.partition(":")[0].split()
    if result not in FLOATS:
        return recorded == found
    wanted, given = (each.view(FLOATS[result]).view(COUNT, -1) for each in (recorded, found))
    same = (wanted == given) & (wanted.signbit() == given.signbit()) | wanted.isnan() & given.isnan()
    if re.search(r"approx|\.full", line):
        limits, angle = (
            torch.finfo(wanted.dtype),
            operands(kind)[0].contiguous().view(torch.float32)[::2, None],
        )
        # The GPU's sine loses precision as the angle grows, and its logarithm near 1.
        absolute = 1e-6 * angle.abs().clamp(min=1) if re.search("sin|cos", line) else 1e-6 * ("lg2" in line)
        relative = max(2 * limits.eps, 2e-5 * ("tanh" in line), 1e-6)
        same |= (wanted - given).abs() <= relative * wanted.abs() + absolute + limits.tiny
    return same.all(1)


def compare_with_recorded():
    stored = numpy.load(ANSWERS)
    recorded = dict(zip(stored["lines"], torch.from_numpy(stored["bits"]), strict=True))
    assert recorded.keys() >= set(LINES), f"Run {Path(__file__).name} on a GPU, to record the new lines."
    wrong = [line for line, found in computed().items() if not agree(line, recorded[line], found).all()]
    assert not wrong, wrong


if __name__ == "__main__":
    answers = computed()
    numpy.savez_compressed(
        ANSWERS, device=torch.cuda.get_device_name(), lines=LINES, bits=torch.stack(list(answers.values()))
    )
