"""A judge, which evaluates one job after another and keeps what the next may use."""

import contextlib
import dataclasses

from harness import targets
from harness.checks.audit import audit
from harness.clients.runtime import Runtime
from harness.clients.shared_worker import SharedWorker
from harness.clients.spare import SpareWorkers
from harness.pipeline.emulation import Emulation
from harness.pipeline.evaluate import Evaluation, Lender, lease_for, preload_libraries, too_large_is_not_run
from harness.pipeline.stages import (
    recording,
    require_set_rules,
    require_valid_syntax,
    timed_stage,
)
from harness.pipeline.surroundings import record_surroundings
from harness.probes.conclusion import conclude
from harness.process.leases import DeviceLease, JudgeSlot, Need
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Finding, Result, new_result
from harness.results.scores import home_score
from harness.spec.job import Job, Options, Progress, new_seed, no_progress
from harness.spec.policy import Policy, TimingPolicy
from harness.spec.problem import Problem
from harness.targets.base import Target
from harness.trials.memory import DeviceMemory
from harness.trials.reference import MAIN, Reference
from harness.trials.seeds import Seeds
from harness.trials.session import ReferenceSession
from harness.trials.warm_up import warm_up
from harness.worker.call import Call

_UNSEEN_BY_GPU = (
    Code.BAD_ACCESS,
    Code.OUT_OF_BOUNDS_WRITE,
    Code.RACE,
    Code.UNSET_SHARED_MEMORY,
    Code.DIVERGENT_BARRIER,
)
_OF_SANITIZER = (Code.SANITIZED, Code.NOT_SANITIZED)


class Judge:
    """Evaluates one job at a time in this process, and keeps the last problem's reference session."""

    def __init__(self, runtime: Runtime, slot: JudgeSlot | None = None) -> None:
        """A judge with a `slot` checks at the same time as others on its device."""
        self._runtime, self._slot = runtime, slot
        self._session: ReferenceSession | None = None
        self._spares = SpareWorkers(runtime)
        self._shared = SharedWorker(runtime, self._spares)

    def prepare(self, job: Job) -> None:
        """Start what a first job like this one needs, while that is built. The job reports any failure."""
        with contextlib.suppress(Exception):
            target = targets.choose(job.options.device, job.solution, job.problem)
            if target.is_emulated:
                return
            with contextlib.closing(lease_for(job, target, self._slot, no_progress)) as lease:
                lease.acquire(Need.CPU)
                target.check_usable(Result())
                self._spares.expect(job.problem, job.solution, job.policy, target)
                preload_libraries(self._runtime, job)
                self._spares.refill(target, lease)
                target.activate()
                self._spares.wait()

    def evaluate(self, job: Job, progress: Progress = no_progress, rejection: Result | None = None) -> Result:
        """Raise UsageError for an unknown case or constant. Every other failure ends in a status.

        `rejection` is a builder's result that settles the verdict. No worker is started then.
        """
        if not job.shares_worker:
            self._shared.close()
            return self._evaluate(job, self._spares.lend, progress, rejection)
        result = self._evaluate(job, self._shared.lend, progress, rejection)
        # What an earlier solution left in the worker may be the cause. That worker has gone now.
        if result.status != "pass" and self._shared.was_reused and not rejection:
            return self._evaluate(job, self._shared.lend, progress, None)
        return result

    def _evaluate(self, job: Job, lend: Lender, progress: Progress, rejection: Result | None) -> Result:
        result = new_result(job.problem, job.solution, job.policy)
        result.versions = self._runtime.versions
        result.seed = new_seed() if job.options.seed is None else job.options.seed
        workload = job.workloads[0]
        result.settings = {
            "case": workload.case,
            "constants": workload.constants,
            "further_cases": [each.case for each in job.further_cases],
            "precision": job.policy.precision,
            "backward": job.checks_gradients,
            "timeout": job.policy.timeout,
        }
        evaluations: list[Evaluation] = []
        with recording(result, redact=job.options.discreet):
            target = targets.choose(job.options.device, job.solution, job.problem)
            result.device = {"type": target.type, **dataclasses.asdict(target)}
            del result.device["uuid"]
            require_set_rules(job, target.capability)
            require_valid_syntax(result, job.solution)
            if rejection:
                result.containment = rejection.containment
                result.build.diagnostics += rejection.build.diagnostics
                raise EvaluationError.of(rejection.status, rejection.findings[0])

            def evaluation_of(job: Job) -> Evaluation:
                session = self._session_for(job, target)
                evaluations[:] = [
                    Evaluation(self._runtime, job, result, session, self._spares, lend, self._slot, progress)
                ]
                return evaluations[0]

            if target.is_emulated:
                Emulation(self._runtime, job, result, target, progress).run(evaluation_of)
            else:
                evaluation_of(job).run()
            if evaluations[0].probed:
                conclude(job, result, evaluations[0].probed)
            if target.runs_cuda and not target.watches_accesses:
                self._check_accesses(job, result, progress)
            result.status = "pass"
            # With --set, a case no longer has the sizes that the set's figures are for.
            rules = None if job.options.constants else job.problem.rules
            result.score = home_score(job.policy.score, result.timings, rules)
        used = (evaluations[0].solution_worker, evaluations[0].reference_reads) if evaluations else (None, ())
        record_surroundings(self._runtime, job, result, *used)
        if rejection:
            result.dependencies = rejection.dependencies
        return result

    def _check_accesses(self, job: Job, result: Result, progress: Progress) -> None:
        """Look for what a GPU hides. The emulator and compute-sanitizer stand in for each other."""
        has_failed = any(each.code == Code.NOT_SANITIZED for each in result.findings)
        if not (has_failed or (job.policy.check_accesses and not job.options.sanitize)):
            return
        # The GPU has judged the values.
        policy = dataclasses.replace(job.policy, check_accesses=False, timing=TimingPolicy(enabled=False))
        options = dataclasses.replace(job.options, sanitize=False, seed=result.seed, profile=False)
        with timed_stage(result, "sanitize"):
            on_emulator = dataclasses.replace(options, device="emulated")
            emulated = self.evaluate(dataclasses.replace(job, policy=policy, options=on_emulator), progress)
            _adopt_unseen(result, emulated)
            if emulated.status == "pass":
                result.report(Code.SANITIZED, "The emulator found no bad access and no race.")
                return
            result.add(
                Code.NOT_EMULATED, "note", f"The emulator gave no pass. {emulated.findings[0].message}"
            )
            if not has_failed:
                policy = dataclasses.replace(policy, probes="none", checks=("cases",), trials=1)
                options = dataclasses.replace(options, sanitize=True)
                watched = self.evaluate(dataclasses.replace(job, policy=policy, options=options), progress)
                _adopt_unseen(result, watched)
                result.findings += [each for each in watched.findings if each.code in _OF_SANITIZER]

    def _session_for(self, job: Job, target: Target) -> ReferenceSession:
        setup = job.problem, job.workloads[0], job.policy, target
        if not (self._session and self._session.serves(*setup)):
            self._close_session()
            self._session = ReferenceSession(self._runtime, *setup, self._spares)
        return self._session

    def close(self) -> None:
        self._close_session()
        self._shared.close()
        self._spares.close()

    def _close_session(self) -> None:
        if self._session:
            self._session.close()
        self._session = None


def _adopt_unseen(result: Result, other: Result) -> None:
    """Take over, from another verdict on the same solution, the faults that a GPU can hide."""
    probes = [each for each in other.probes if each.code in (*_UNSEEN_BY_GPU, Code.UNJOINED_WORK)]
    result.probes += probes
    for finding in other.findings:
        is_of_probe = finding.code == Code.WRONG_PROBE and any(
            each.call in finding.message for each in probes
        )
        if finding.code in _UNSEEN_BY_GPU or is_of_probe:
            if finding.severity == "error":
                raise EvaluationError.of("incorrect", finding)
            result.findings.append(finding)


def audit_problem(
    runtime: Runtime, problem: Problem, policy: Policy, options: Options, progress: Progress = no_progress
) -> list[Finding]:
    """Return the flaws that would make a pass mean little. Raise EvaluationError if the reference fails."""
    progress("auditing")
    target = targets.choose(options.device)
    target.check_usable(Result())
    session = ReferenceSession(runtime, problem, options.timed_workload(problem), policy, target)
    lease, memory = DeviceLease(target.uuid, progress), DeviceMemory(session)
    with contextlib.closing(lease), contextlib.closing(session), too_large_is_not_run(memory):
        session.begin(Seeds(0), lease, progress)
        target.activate()
        (reference := Reference(session, memory)).prepare()
        lease.acquire(Need.SHARED_DEVICE)
        warm_up(reference, Call(MAIN, reference.training), reference.inputs.draw(0))
        return audit(reference)
