"""The steps of `judge`, and the workers that they share."""

import contextlib
import dataclasses
import functools
import re
import secrets
from collections.abc import Iterator

import torch

from harness import device as devices
from harness import recording
from harness.build.service import Progress
from harness.calm import Calm
from harness.checks import audit, facts, kernels, room, sanitizing, suite, variations
from harness.checks.bench import Bench
from harness.checks.pairing import Pairing
from harness.keeper import Keeper
from harness.options import Options
from harness.policy import Policy
from harness.problem import MAIN_CASE, Problem
from harness.result import SOLUTION_FAILURES, Finding, Result, Stop
from harness.solution import Solution
from harness.timing import conditions, measure
from harness.timing.company import Company
from harness.timing.profile import profile_of
from harness.timing.seat import Seat
from harness.worker.construction import Changes
from harness.worker.handle import Fault
from harness.worker.protocol import WatchedRun
from harness.worker.side import Side
from harness.workshop import Workshop

# Any JSON reader holds a seed of this many bits exactly.
_SEED_BITS = 53
# A judge and its two workers.
_PROCESSES = 3
# More than this, kept for the next judgement, would be missed by the device's other judges.
_PAIRED_KEPT_BYTES = 1 << 30
# With less of a shared GPU free than this, a failure may be that of an allocation which nothing checked.
_LOW_FREE_SHARE = 0.2
_GPU_CODE = re.compile(r"__global__|cuda_sources|@triton\.|\.cu['\"]")


class Judgement:
    def __init__(
        self,
        workshop: Workshop,
        problem: Problem,
        solution: Solution | None,
        policy: Policy,
        options: Options,
        result: Result,
        progress: Progress,
        keeper: Keeper | None = None,
        paired: bool = False,
        seat: Seat | None = None,
    ) -> None:
        self._paired, self._seat, self._is_warm = paired, seat or Seat(), False
        self._company: Company | None = None
        self._calm = Calm()
        self._keeper, self._may_keep = keeper, False
        self._workshop, self._problem, self._solution, self._policy = workshop, problem, solution, policy
        self._options, self._result, self._progress = options, result, progress
        self._constants = options.timed_constants(problem)
        self._cases = options.further_cases(problem, policy)
        self._backward = options.backward or problem.backward
        self._sides: list[Side] = []
        self._flops: int | None = None
        result.seed = secrets.randbits(_SEED_BITS) if options.seed is None else options.seed
        result.settings = {
            "case": options.case or MAIN_CASE,
            "constants": self._constants,
            "further_cases": list(self._cases),
            "precision": policy.precision,
            "backward": self._backward,
            "timeout": policy.timeout,
        }

    def close(self) -> None:
        try:
            self._close_workers()
        finally:
            self._calm.end()
            if company := self._company:
                company.close()
                self._result.stages["alone"] = round(company.seconds_alone, 4)
                self._result.stages["waiting"] = round(company.seconds_waited, 4)

    def _close_workers(self) -> None:
        if self._paired and self._may_keep:
            held = sum(buffer.size for buffer in self._bench.reference.buffers.values())
            self._may_keep = held <= _PAIRED_KEPT_BYTES
        for side in self._sides:
            if not side.worker.is_reference:
                self._result.containment = side.worker.containment
            if not (
                self._keeper and self._may_keep and side is self._bench.reference and self._keeper.keep(side)
            ):
                side.close()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    @contextlib.contextmanager
    def short_of_memory(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._may_keep &= isinstance(error, Stop) and error.status in SOLUTION_FAILURES
            if self._company and conditions.free_share(self._device) < _LOW_FREE_SHARE:
                self._note_low_memory()
            if isinstance(error, Fault | torch.OutOfMemoryError) and room.lacked_room(self._bench, error):
                self._may_keep = False
                message = (
                    f"Both sides and the harness's copies don't fit on this device ({str(error)[:160]})."
                    " Shrink the problem with --set."
                )
                raise Stop("not_run", "out_of_memory", message) from None
            raise
        finally:
            if self._company and self._sides and self._bench.shadow_lacked_room:
                self._note_low_memory()

    def _note_low_memory(self) -> None:
        self._result.add("memory_low", "note", "The device's memory was nearly full during this judgement.")

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        """A paired judge joins the others on its device here, and leaves them on `close`."""
        if self._paired:
            self._company = Company(self._device, self._seat)
            self._company.join()
        yield

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """A paired judge takes none: it has the others stand still only while it times."""
        with contextlib.ExitStack() as locks:
            if not self._paired:
                locks.enter_context(conditions.turn_on(self._device, self._say_waiting))
                locks.enter_context(conditions.quiet_on(self._device))
            yield

    def _hush(self) -> None:
        # In this order, since a judge that the company waits for may itself be waiting for a build.
        if self._company:
            self._company.hush()
        self._calm.begin()

    def _let_others_work(self) -> None:
        self._calm.end()
        if self._company:
            self._company.join()

    def _say_waiting(self) -> None:
        self._progress("waiting for another run to finish with the GPU")

    def choose_device(self) -> None:
        self._device = devices.choose(self._options.device, bool(self._solution and self._solution.cpu_only))
        self._result.device = {
            key: value for key, value in dataclasses.asdict(self._device).items() if key != "uuid"
        }

    def start_workers(self) -> None:
        if self._device.is_cuda:
            self._result.versions["driver"] = conditions.driver_version()
            if not torch.cuda.is_available():
                raise Stop(
                    "not_run",
                    "no_gpu",
                    f"torch {torch.__version__} can't use the {self._device.name}. Run `doctor`, or pass"
                    " --device cpu.",
                )
        place = torch.device(str(self._device))
        self._bench = Bench(self._problem, self._policy, self._result, lambda: self._start_side(None), place)
        self._bench.hush = self._hush
        if self._keeper:
            self._keeper.turn_to(repr((self._problem.hash, self._constants, self._policy, self._device)))
        if self._solution:
            # First, so that it compiles while all the rest is made ready.
            self._bench.solution = self._start_side(self._solution)
            self._result.build = self._bench.solution.worker.builds.record
            self._bench.solution.worker.post("load_libraries")
            self._bench.solution.construct("main", self._constants, self._bench.seed("weights"), Changes())
        self._bench.reference = self._start_side(None, self._keeper.take() if self._keeper else None)
        self._may_keep = True
        if self._device.is_cuda:
            torch.cuda.init()
            torch.cuda.set_device(place)

    def _start_side(self, solution: Solution | None, kept: Side | None = None) -> Side:
        side = kept or Side(
            self._workshop.start_worker(self._problem, solution, self._policy, self._device, self._progress),
            self._bench.device,
        )
        self._sides.append(side)
        if self._company:
            self._company.adopt(side.worker)
        side.worker.post(
            "load",
            problem=self._problem,
            solution=solution,
            constants=self._constants,
            seed=self._bench.seed("load"),
        )
        return side

    @property
    def _may_need_gpu(self) -> bool:
        return not self._device.is_cuda and bool(
            self._solution and _GPU_CODE.search("\n".join(self._solution.files.values()))
        )

    def prepare_reference(self) -> None:
        bench = self._bench
        bench.reference.construct("main", self._constants, bench.seed("weights"), Changes())
        self._slots = bench.reference.slots()
        self._main = bench.new_instance("main", self._options.case or MAIN_CASE, self._constants)
        # While the solution compiles. A paired judge's solutions are built already.
        if self._solution and not self._may_need_gpu and not self._paired:
            with self.turn():
                self.warm_reference()

    def try_reference(self) -> None:
        """Calls it once and undoes that. This loads its libraries, and a failure is the problem's."""
        bench = self._bench
        reply = bench.run_reference(bench.new_call(self._main), bench.draw(self._main))
        if not any(entry.placement or entry.value is not None for entry in reply.entries.values()):
            raise Stop(
                "problem_error",
                "no_output",
                "The reference returns no tensor and no number, so there is nothing to compare.",
            )
        bench.reference.worker.ask("roll_back", instance="main")

    def warm_reference(self) -> None:
        if self._is_warm:
            return
        self._is_warm = True
        self.try_reference()
        self._flops = facts.study(self._bench, self._main, self._slots, self._device.name)

    def audit(self, most_tensors: int | None = None) -> list[Finding]:
        return audit.audit(self._bench, self._main, self._slots, most_tensors)

    def load_solution(self) -> None:
        with self._compiled_only_without_gpu():
            self._main.pairing = Pairing(self._slots, self._bench.solution.slots())

    @contextlib.contextmanager
    def _compiled_only_without_gpu(self) -> Iterator[None]:
        """On a CPU, whatever a CUDA solution does once it has compiled says nothing about it."""
        builds = self._bench.solution.worker.builds
        try:
            yield
        except Stop as stop:
            gpu_code_failed = (
                self._may_need_gpu
                and isinstance(stop, Fault)
                and stop.status == "runtime_error"
                and not builds.record.count
            )
            if (
                stop.status in ("compile_error", "problem_error")
                or stop is builds.stop
                or not (gpu_code_failed or (builds.used_cuda and not self._device.is_cuda))
            ):
                raise
            if gpu_code_failed:
                raise Stop(
                    "not_run", "no_gpu", f"The solution has GPU code, and was given a CPU. {stop}"
                ) from None
        if builds.used_cuda and not self._device.is_cuda:
            if builds.last_failed:
                raise Stop("compile_error", "compile_error", str(builds.record.diagnostics[0]))
            raise Stop(
                "not_run", "no_gpu", "The CUDA sources compile, and there is no GPU here to run them on."
            )

    def sanitize(self) -> None:
        assert self._solution
        program = sanitizing.find_sanitizer(self._workshop.toolchain)
        if not self._device.is_cuda:
            return sanitizing.note_not_sanitized(self._bench, "it watches only kernels on a GPU.")
        if not program:
            return sanitizing.note_not_sanitized(
                self._bench, "it isn't installed. It comes with the CUDA toolkit."
            )
        # Small cases first: a fault shows soonest there.
        cases = [*self._cases.values(), self._constants]
        run = WatchedRun(
            self._problem, self._solution, self._device, self._policy.precision, cases, self._backward
        )
        worker = self._workshop.start_worker(
            self._problem, self._solution, self._policy, None, self._progress
        )
        with contextlib.closing(worker):
            return sanitizing.sanitize(self._bench, worker, program, run)

    def check(self) -> None:
        with self._compiled_only_without_gpu():
            suite.check_all(self._bench, self._main, self._cases, self._backward)
        recording.note_caught_failure(self._result, self._bench.solution.worker.builds)

    def time(self) -> None:
        if self._policy.timing.enabled:
            rivals = self._compiled_reference() if self._options.against_compile else {}
            self._bench.hush()
            room.if_it_fits(
                self._bench, self._main, "timing", functools.partial(measure.measure, rivals=rivals)
            )
            processes = _PROCESSES * (self._seat.seats if self._paired else 1) + len(rivals)
            conditions.note_conditions(self._result, self._device, processes)

    def _compiled_reference(self) -> dict[str, Side]:
        self._progress("compiling the reference with torch.compile")
        self._let_others_work()
        bench, side = self._bench, self._start_side(None)
        side.worker.timeout = max(self._policy.timeout, self._policy.build.timeout)
        try:
            side.construct("main", self._constants, bench.seed("weights"), Changes(), compiled=True)
            side.call(side.prepare(bench.new_call(self._main), bench.draw(self._main)))
        except Fault as fault:
            self._result.add(
                "compile_rival_failed",
                "note",
                f"torch.compile couldn't run the reference, so it wasn't timed. {fault}",
            )
            return {}
        return {"compile": side}

    def profile(self) -> None:
        assert self._solution
        self._let_others_work()
        known = self._keeper.trace if self._keeper else None
        self._may_keep &= bool(known)
        traces = kernels.trace_both(self._bench, self._main, known)
        if self._keeper:
            self._keeper.trace = traces[0]
        if self._may_need_gpu and not traces[1].kernels:
            raise Stop(
                "not_run", "no_gpu", "The solution's GPU code didn't run on this CPU; only its fallback did."
            )
        kernels.check_streams(self._bench, self._main, *traces)
        kernels.check_custom_kernels(self._bench, self._solution, *traces)
        if self._result.timing:
            measure.add_rates(self._bench, self._main, self._device, self._result.timing, traces, self._flops)
        if self._options.profile:
            self._result.profile = profile_of(*traces, self._result.timing)

    def check_stability(self) -> None:
        if "stability" in self._policy.checks:
            self._let_others_work()
            variations.check_stability(self._bench, self._main)
