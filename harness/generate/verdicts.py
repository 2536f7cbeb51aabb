"""Judges replies, and stores their results as a batch does."""

import asyncio
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.batch.freshness import Freshness
from harness.batch.resume_key import resume_key
from harness.batch.store import ResultStore
from harness.errors import TooLargeError
from harness.generate.conversations import Turn
from harness.process.awaiting import run_on_thread
from harness.results.schema import Result
from harness.results.scores import reward
from harness.scheduling.batch_scheduler import BatchScheduler
from harness.spec.job import Job, Options
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution, solution_from_text

# Enough to keep every builder and judge of a large machine busy.
MAX_WAITING = 128
# The pauses before a reply is judged again after a failure of the harness.
_RETRY_SECONDS = (1, 10)


class Verdicts:
    def __init__(
        self, scheduler: BatchScheduler, out: Path, policy: Policy, options: Options, author: str
    ) -> None:
        self._scheduler, self._store, self._freshness = scheduler, ResultStore(out), Freshness(())
        self._policy, self._options, self._author = policy, options, author
        self._threads = ThreadPoolExecutor(MAX_WAITING)

    async def of(self, problem: Problem, turn: Turn, label: str, search: str) -> tuple[Result, bool]:
        """Return a turn's result, and whether an earlier run stored it. The turn gets its file's name."""
        job = Job(problem, self._solution(turn, label), self._policy, self._options)
        name = self._store.name_for(label, resume_key(job, self._store))
        if (stored := self._store.read(name)) and self._freshness.still_holds(stored, job):
            if stored.author != self._author:
                stored.author = self._author
                self._store.write(name, stored)
            turn.result = name
            return stored, True
        data = self._freshness.hashes(job)
        result = await self._judged(job)
        result.id, result.search = label, search
        result.reward, result.data_hash = reward(result), data.of(result)
        turn.result = self._store.write(name, result)
        return result, False

    def _solution(self, turn: Turn, label: str) -> Solution:
        path = Path("kernel.py")
        try:
            solution = solution_from_text(turn.reply, path, self._author)
        except TooLargeError:
            # A reply that runs on and on has failed, as one does that is cut off.
            solution = Solution(label, self._author, path, "", is_cut_off=True)
        is_cut_off = solution.is_cut_off or turn.finish_reason == "length"
        return dataclasses.replace(solution, name=label, is_cut_off=is_cut_off)

    async def _judged(self, job: Job) -> Result:
        result = await run_on_thread(lambda: self._scheduler.evaluate_one(job), self._threads)
        for pause in _RETRY_SECONDS:
            if result.status == "harness_error":
                await asyncio.sleep(pause)
                result = await run_on_thread(lambda: self._scheduler.evaluate_one(job), self._threads)
        return result
