"""Draws a problem's inputs, in the judge's own process."""

import contextlib
import importlib
import io
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch

from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.spec.environment import OFFLINE
from harness.spec.job import Workload
from harness.spec.policy import Policy
from harness.spec.problem import Problem, import_problem
from harness.targets.base import Target
from harness.trials.seeding import mixed_into_seeds
from harness.worker.tensors import Inputs, seed_everything, split_inputs

# A problem's own check, which takes the inputs, the reference's outputs and the solution's.
OutputCheck = Callable[[Any, Any, Any], Any]


class _TimeLimitReached(BaseException):
    """Not an Exception, so that a problem's own `except Exception` doesn't catch it."""


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    # Only the main thread can be interrupted, and a caller's own alarm is left alone.
    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def interrupt(*_: object) -> None:
        raise _TimeLimitReached

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def _as_in_a_worker(policy: Policy) -> Iterator[None]:
    """Set the policy's variables, and write no bytecode, which a quick edit would leave stale."""
    given = dict(entry.split("=", 1) for entry in policy.environment if "=" in entry)
    # This stays set. The hub's client reads it only once, as it is imported.
    os.environ.update(OFFLINE)
    before, wrote = {name: os.environ.get(name) for name in given}, sys.dont_write_bytecode
    os.environ.update(given)
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def import_libraries(modules: Iterable[str], policy: Policy) -> None:
    """Import them ahead of the problem, whose own import reports whatever fails."""
    for module in modules:
        with contextlib.suppress(Exception), _as_in_a_worker(policy):
            importlib.import_module(module)


class InputSource:
    """Draws one workload's inputs. It runs in the judge, so that no worker learns their seed."""

    def __init__(
        self, problem: Problem, workload: Workload, policy: Policy, target: Target, seed: int
    ) -> None:
        self._problem, self._policy, self._target = problem, policy, target
        self._draws_on_device = not target.runs_on_host
        with self._running_problem("being imported"):
            seed_everything(seed, target)
            names = vars(import_problem(problem, {**workload.constants, **workload.sizes}))
            self._get_inputs = names["get_inputs"]
        self._get_init_inputs = names.get("get_init_inputs", list)
        self._get_work = names.get("get_work", dict)
        self.check_outputs = self._as_reference(names.get("check_outputs"))
        # It takes the same arguments. Only the problem of a set that stores errors has it.
        self.largest_errors = self._as_reference(names.get("_largest_errors"))

    def _as_reference(self, function: OutputCheck | None) -> OutputCheck | None:
        problem, target = self._problem, self._target

        def call(*arguments: Any) -> Any:
            assert function
            with target.running_reference("".join(problem.files.values())), mock.patch.dict(os.environ):
                return function(*arguments)

        return call if function else None

    def init_inputs_text(self) -> str:
        """Return a text that changes when the constructor's arguments do."""
        with self._running_problem("making its constructor's arguments"):
            seed_everything(0, self._target)
            return repr(self._get_init_inputs())

    def stated_work(self) -> dict[str, int]:
        """Return what the problem's own `get_work` says of `bytes_moved` and `flops`."""
        with self._running_problem("stating its work"):
            stated = dict(self._get_work())
            if stated.keys() - {"bytes_moved", "flops"}:
                raise ValueError("get_work must return a dict with the keys bytes_moved, flops or both")
            return {name: max(0, int(value)) for name, value in stated.items()}

    def draw(self, seed: int) -> Inputs:
        with self._running_problem("making its inputs"):
            values = self._call_get_inputs(seed)
            if not isinstance(values, list | tuple):
                raise TypeError(f"get_inputs must return a list of arguments, not a {type(values).__name__}")
            inputs = split_inputs(values, self._target, self._policy.precision)
            # Arguments that can't be sent to a worker are the problem's fault, so find that out here.
            pickle.dumps(inputs.arguments)
        return inputs

    def _call_get_inputs(self, seed: int) -> Any:
        """Draw on the device if `get_inputs` allows it, which is a thousand times faster."""
        if self._draws_on_device:
            seed_everything(seed, self._target)
            try:
                with self._target.torch_device, mixed_into_seeds(seed):
                    return self._get_inputs()
            except torch.OutOfMemoryError:
                raise
            except Exception:
                self._draws_on_device = False
        seed_everything(seed, self._target)
        with mixed_into_seeds(seed):
            return self._get_inputs()

    @contextlib.contextmanager
    def _running_problem(self, activity: str) -> Iterator[None]:
        path, timeout = str(self._problem.path), self._policy.timeout
        try:
            with (
                contextlib.redirect_stdout(io.StringIO()),
                _time_limit(timeout),
                _as_in_a_worker(self._policy),
                self._target.running_reference("".join(self._problem.files.values())),
            ):
                yield
        except torch.OutOfMemoryError:
            raise
        except _TimeLimitReached:
            message = (
                f"The problem was still {activity} after {timeout:g} s. Look for an endless loop, or raise"
                " --timeout."
            )
            raise EvaluationError("problem_error", Code.TIMEOUT, message) from None
        except (Exception, SystemExit) as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == path]
            place = f", at {path}:{lines[-1]}" if lines else ""
            message = f"The problem raised {error!r:.500} while {activity}{place}."
            raise EvaluationError("problem_error", Code.EXCEPTION, message) from None
