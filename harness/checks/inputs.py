"""Draws a problem's inputs, in the judge: no worker learns their seed."""

import contextlib
import hashlib
import io
import pickle
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.problem import Problem
from harness.result import Stop
from harness.worker.loading import load_reference, seed_everything
from harness.worker.protocol import HALF_TYPES, TensorAt
from harness.worker.side import Inputs


def derive(seed: int, *labels: object) -> int:
    """A seed for one purpose, from which neither the run's seed nor any other can be worked out."""
    return int.from_bytes(hashlib.sha256(repr((seed, *labels)).encode()).digest()[:8]) >> 2


class InputSource:
    def __init__(
        self,
        problem: Problem,
        constants: Mapping[str, Any],
        device: torch.device,
        precision: str,
        load_seed: int,
    ) -> None:
        self._problem, self._device = problem, device
        self._dtype = HALF_TYPES.get(precision)
        self._on_device = device.type == "cuda"
        with self._problem_code("being imported"):
            seed_everything(load_seed, device)
            self._get_inputs = vars(load_reference(problem, constants))["get_inputs"]

    @contextlib.contextmanager
    def _problem_code(self, activity: str) -> Iterator[None]:
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        except torch.OutOfMemoryError:
            raise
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
        tensors: list[torch.Tensor] = []

        def take(tensor: torch.Tensor) -> TensorAt:
            if tensor.layout != torch.strided:
                raise TypeError("sparse inputs aren't supported; return their parts as dense tensors")
            dtype = self._dtype if tensor.is_floating_point() else None
            tensors.append(tensor.detach().resolve_conj().to(self._device, dtype))
            return TensorAt(len(tensors) - 1)

        with self._problem_code("making its inputs"):
            values = self._values(seed)
            if not isinstance(values, list | tuple):
                raise TypeError(f"get_inputs must return a list of arguments, not a {type(values).__name__}")
            arguments = pytree.tree_map_only(torch.Tensor, take, list(values))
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
