"""Runs the program, tries the problems that it yields, and writes those that work."""

import dataclasses
import pickle
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.capture.report import VARIABLE, Cost, Draft, Request
from harness.errors import UsageError, unknown_name
from harness.process.program import run_with_hooks
from harness.results.storage import write_atomically
from harness.scheduling.scheduler import InProcessPool, Scheduler
from harness.spec import captured, catalog
from harness.spec.formats import load_problem
from harness.spec.job import Job, Options, Progress
from harness.spec.policy import TimingPolicy
from harness.spec.solution import solution_from_text
from harness.spec.sources import digest, read_text, type_adapter

_HOOK = "harness.capture.recorder:start"
_TEXTS = ("model.py", "problem.yaml")


class ProgramFailedError(UsageError):
    def __init__(self, status: int) -> None:
        super().__init__(f"The program exited with status {status}, so nothing was captured.")
        self.status = status


@dataclass
class Outcome:
    cost: Cost
    written: list[str] = field(default_factory=list)
    # The problems that were there already, and are the user's now.
    kept: list[str] = field(default_factory=list)


def record(command: Sequence[str], request: Request) -> list[Cost]:
    """Return the costs in the process that spent the most time in modules, with the highest first."""
    homes = filter(None, (each.rpartition(".")[0] for each in request.functions))
    variables = {VARIABLE: type_adapter(Request).dump_json(request).decode()}
    if status := run_with_hooks(command, dict.fromkeys(["torch", *homes], _HOOK), variables):
        raise ProgramFailedError(status)
    answers: list[list[Cost]] = [
        pickle.loads(each.read_bytes()) for each in Path(request.folder).glob("*.pickle")
    ]
    if not answers:
        raise UsageError("The program called no torch module outside torch.compile. Run it in eager mode.")
    costs = max(answers, key=lambda each: sum(cost.seconds for cost in each))
    for name in (*request.modules, *request.functions):
        if name.rpartition(".")[2] not in {each.name for each in costs if each.is_named}:
            raise unknown_name(
                "class or function that the program called", name, [each.name for each in costs]
            )
    return sorted(costs, key=lambda each: -each.seconds)


def write_problems(costs: Sequence[Cost], top: int, out: Path, progress: Progress) -> list[Outcome]:
    """Write the problems of the named classes, or else of the costliest that can be captured."""
    outcomes, taken, has_names = (
        [Outcome(each) for each in costs],
        set[str](),
        any(each.is_named for each in costs),
    )
    with Scheduler([InProcessPool()]) as scheduler:
        for outcome in outcomes:
            done = sum(bool(each.written or each.kept) for each in outcomes)
            if outcome.cost.is_named if has_names else done < top:
                for draft in outcome.cost.drafts:
                    name = next(each for each in _names(outcome.cost.name) if each not in taken)
                    progress(f"trying the problem {name}")
                    if failure := _failure_of(draft, outcome.cost.device, scheduler):
                        outcome.cost.obstacle = outcome.cost.obstacle or failure
                        continue
                    taken.add(name)
                    is_free = _may_replace(folder := out / "problems" / name)
                    (outcome.written if is_free else outcome.kept).append(name)
                    if is_free:
                        _write(draft, folder)
    return outcomes


def snake_case(name: str) -> str:
    """LlamaRMSNorm is llama_rms_norm, GPT2MLP is gpt2_mlp, Conv2d is conv2d, and SiLU is silu."""
    name = re.sub(r"[A-Z][a-z]{1,2}G?LU|MoE|RoPE|LoRA", lambda word: word[0].capitalize(), name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=[A-Z][A-Za-z])", "_", name)
    return words.lower().strip("_") or "module"


def _names(name: str) -> Iterator[str]:
    yield (stem := snake_case(name))
    yield from (f"{stem}_{number}" for number in range(2, 1000))


def _failure_of(draft: Draft, device: str, scheduler: Scheduler) -> str | None:
    """Judge the reference against itself."""
    policy = dataclasses.replace(catalog.find_policy("quick"), timing=TimingPolicy(enabled=False))
    with tempfile.TemporaryDirectory() as folder:
        _write(draft, place := Path(folder, "problem"))
        options = Options("cuda" if device == "cuda" else "cpu")
        result = scheduler.evaluate(
            Job(load_problem(place), solution_from_text("ModelNew = Model"), policy, options)
        )
    return None if result.status == "pass" else f"its problem doesn't run. {result.findings[0].message}"


def _hash(folder: Path) -> str:
    return digest(*(read_text(folder / name) for name in _TEXTS))


def _may_replace(folder: Path) -> bool:
    try:
        return not folder.exists() or captured.read_captured(folder).written == _hash(folder)
    except UsageError:
        return False


def _write(draft: Draft, folder: Path) -> None:
    for name, text in draft.texts.items():
        write_atomically(folder / name, text.encode())
    for name, path in draft.data.items():
        shutil.copyfile(path, folder / name)
    write_atomically(
        folder / captured.FILE, dataclasses.replace(draft.captured, written=_hash(folder)).to_json().encode()
    )
