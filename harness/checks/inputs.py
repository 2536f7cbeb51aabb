"""Draws a problem's inputs, in the judge: no worker learns their seed."""

import contextlib
import hashlib
import io
import pickle
import signal
import threading
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from harness.problem import Problem
from harness.result import Stop
from harness.worker.loading import load_reference, seed_everything
from harness.worker.protocol import HALF_TYPES, taken_apart
from harness.worker.side import Inputs


def derive(seed: int, *labels: object) -> int:
    """A seed for one purpose, from which neither the run's seed nor any other can be worked out."""
    return int.from_bytes(hashlib.sha256(repr((seed, *labels)).encode()).digest()[:8]) >> 2


class _TooSlow(BaseException):
    pass


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Only the main thread can be interrupted, and a caller's own alarm is left alone."""
    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def interrupt(*_: object) -> None:
        raise _TooSlow

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


class InputSource:
    def __init__(
        self,
        problem: Problem,
        constants: Mapping[str, Any],
        device: torch.device,
        precision: str,
        load_seed: int,
        timeout: float,
    ) -> None:
        self._timeout = timeout
        self._problem, self._device = problem, device
        self._dtype = HALF_TYPES.get(precision)
        self._on_device = device.type == "cuda"
        with self._problem_code("being imported"):
            seed_everything(load_seed, device)
            self._get_inputs = vars(load_reference(problem, constants))["get_inputs"]

    @contextlib.contextmanager
    def _problem_code(self, activity: str) -> Iterator[None]:
        try:
            with contextlib.redirect_stdout(io.StringIO()), _time_limit(self._timeout):
                yield
        except torch.OutOfMemoryError:
            raise
        except _TooSlow:
            message = (
                f"The problem was still {activity} after {self._timeout:g} s. Look for an endless loop, or"
                " raise --timeout."
            )
            raise Stop("problem_error", "timeout", message) from None
        except (Exception, SystemExit) as error:
            lines = [
                line
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_code.co_filename == str(self._problem.path)
            ]
            place = f", at {self._problem.path}:{lines[-1]}" if lines else ""
            raise Stop(
                "problem_error", "exception", f"The problem raised {error!r:.500} while {activity}{place}."
            ) from None

    def draw(self, seed: int) -> Inputs:
        with self._problem_code("making its inputs"):
            values = self._values(seed)
            if not isinstance(values, list | tuple):
                raise TypeError(f"get_inputs must return a list of arguments, not a {type(values).__name__}")
            arguments, tensors = taken_apart(values, self._device, self._dtype)
            pickle.dumps(arguments)
        return Inputs(arguments, tensors)

    def _values(self, seed: int) -> Any:
        """On the GPU where `get_inputs` allows it, which is a thousand times faster."""
        if self._on_device:
            seed_everything(seed, self._device)
            try:
                with self._device:
                    return self._get_inputs()
            except torch.OutOfMemoryError:
                raise
            except Exception:
                self._on_device = False
        seed_everything(seed, self._device)
        return self._get_inputs()
