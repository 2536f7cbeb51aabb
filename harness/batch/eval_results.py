"""Writes eval_results.json, which KernelBench's analysis script reads."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from harness.batch.entries import Entry
from harness.results.kernelbench import exec_fields
from harness.results.storage import EVAL_RESULTS_FILE, read_result, write_atomically


def write_eval_results(entries: Iterable[Entry], folder: Path) -> None:
    """Write one file or, if there are several levels, one in a folder for each."""
    samples = sorted((*entry.numbers, entry.result) for entry in entries if entry.numbers and entry.result)
    levels = {level for level, *_ in samples}
    for level, of_level in itertools.groupby(samples, lambda sample: sample[0]):
        path = folder / (f"level{level}" if len(levels) > 1 else "") / EVAL_RESULTS_FILE
        records = defaultdict(list)
        for _, problem, number, name in of_level:
            records[problem].append({"sample_id": number, **exec_fields(read_result(folder / name))})
        write_atomically(path, json.dumps(records, indent=1).encode())
