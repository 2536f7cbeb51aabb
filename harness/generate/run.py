"""Holds many conversations at once, so that some wait for the model while others are judged."""

import asyncio
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.generate.conversations import Conversation, read_conversation, write_conversation
from harness.generate.endpoint import ContextFullError, Endpoint, EndpointError
from harness.generate.prompts import Prompt, feedback
from harness.generate.summary import RunSummary
from harness.generate.verdicts import MAX_WAITING, Verdicts
from harness.results.schema import JUDGED, Result
from harness.spec.problem import Problem
from harness.spec.sources import digest


@dataclass(frozen=True)
class Plan:
    model: str
    # Further fields of each request, such as `temperature`.
    parameters: dict[str, Any]
    prompt: Prompt
    problems: Mapping[str, Problem]
    samples: int
    turns: int
    out: Path


@dataclass(frozen=True)
class Run:
    plan: Plan
    endpoint: Endpoint
    verdicts: Verdicts
    summary: RunSummary
    # These get each reply's result, and each conversation's best. That is None if it is unfinished.
    on_result: Callable[[Result], None]
    on_end: Callable[[Result | None], None]

    async def finish(self) -> None:
        # One problem's conversations go together, since a judge keeps one problem's reference.
        waiting = itertools.product(self.plan.problems, range(self.plan.samples))
        async with contextlib.aclosing(self.endpoint):
            await asyncio.gather(*(self._take(waiting) for _ in range(self.endpoint.requests + MAX_WAITING)))

    async def _take(self, waiting: Iterator[tuple[str, int]]) -> None:
        plan = self.plan
        for name, sample in waiting:
            problem, parameters = plan.problems[name], json.dumps(plan.parameters, sort_keys=True)
            # Under another model, prompt or temperature, it is another conversation.
            search = digest(plan.model, parameters, plan.prompt.hash, name, problem.hash)[:12]
            label = f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[-40:]}-{search}-sample{sample}"
            path = plan.out / "conversations" / f"{label}.jsonl"
            talk = read_conversation(path) or Conversation(1, plan.model, name, sample, plan.parameters)
            try:
                best = await self._converse(talk, path, problem, search)
            except EndpointError as error:
                best = None
                self.summary.unfinished[str(error)] += 1
            self.summary.add_tokens(talk)
            self.on_end(best)

    async def _converse(self, talk: Conversation, path: Path, problem: Problem, search: str) -> Result | None:
        results: list[Result] = []
        prompt: str | None = self.plan.prompt.first(problem)
        is_resumed = True
        while prompt and (number := len(results)) < self.plan.turns:
            if number == len(talk.turns):
                try:
                    talk.turns.append(await self.endpoint.ask(talk, prompt))
                except ContextFullError:
                    if results:
                        break
                    raise
                write_conversation(talk, path)
            turn, known_file = talk.turns[number], talk.turns[number].result
            result, was_stored = await self.verdicts.of(
                problem, turn, f"{path.stem}-turn{number + 1}", search
            )
            if turn.result != known_file:
                write_conversation(talk, path)
            self.on_result(result)
            if result.status not in JUDGED:
                self.summary.unfinished[f"A reply got no verdict. {result.findings[0].message}"] += 1
                return None
            results.append(result)
            prompt, is_resumed = feedback(result), is_resumed and was_stored
        return self.summary.add(results, is_resumed)
