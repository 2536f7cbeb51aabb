"""Carries what Triton and similar compilers have cached from one verdict to the next. Imports no torch."""

import json

from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerClient, WorkerError
from harness.spec.environment import passed_variables
from harness.spec.job import CompileJob, Job
from harness.spec.languages import languages_in
from harness.spec.solution import Solution
from harness.spec.sources import digest
from harness.worker.protocol import PackJitCache, UnpackJitCache


class JitCache:
    """A solution writes those files itself, so only the very same solution ever gets them back."""

    def __init__(
        self, runtime: Runtime, job: Job | CompileJob, solution: Solution | None, architecture: str
    ) -> None:
        """Without a solution, it is the cache of the reference under `torch.compile`."""
        texts = list(solution.files.values()) if solution else []
        self._is_used = (
            not solution or bool(languages_in(texts)) or any("torch.compile" in each for each in texts)
        )
        self._cache = runtime.builds.cache
        variables = json.dumps(passed_variables(job.policy), sort_keys=True)
        # A compiled kernel holds the names of its files.
        names = list(map(str, solution.files)) if solution else []
        problem = job.problem.hash if job.problem else ""
        self.key = digest(
            "jit", problem, *texts, *names, variables, architecture, runtime.toolchain.fingerprint
        )

    def restore(self, worker: WorkerClient) -> None:
        if self._is_used and (archive := self._cache.read(self.key)):
            worker.post(UnpackJitCache(archive.decode()))

    def save(self, worker: WorkerClient) -> None:
        """Call this before any timed call, so that no later run can be handed a timed call's answer."""
        try:
            if self._is_used and (archive := worker.ask(PackJitCache())):
                self._cache.write(self.key, archive.encode(errors="replace"))
        except WorkerError as error:
            if error.is_fatal:
                raise
