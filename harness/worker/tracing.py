"""Observes what one call runs. A profiler slows every later launch, so this comes after timing."""

import itertools
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C._autograd import DeviceType
from torch.autograd import profiler
from torch.utils._python_dispatch import TorchDispatchMode

# A kernel's time hardly varies, so a few calls do, and one where they are long.
_CALLS, _ENOUGH_MS = 3, 100


# A name, a start and a duration in milliseconds, and a stream.
Launch = tuple[str, float, float, int]


def kernels_of(call: Callable[[], Any]) -> list[Launch]:
    """Each kernel, copy and fill."""
    with profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True) as recorded:
        call()
    events = [event for event in _events(recorded) if event.device_type() == DeviceType.CUDA]
    first = min((event.start_ns() for event in events), default=0)
    return [_launch(event, first, event.device_resource_id()) for event in events]


def _launch(event: Any, origin_ns: int, stream: int = 0) -> Launch:
    return event.name(), max(0, event.start_ns() - origin_ns) / 1e6, max(0, event.duration_ns()) / 1e6, stream


def _total_ms(kernels: list[Launch]) -> float:
    return sum(ms for _, _, ms, _ in kernels)


def trace_cuda(call: Callable[[], Any], flush: Callable[[], None]) -> dict[str, Any]:
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    traces = []
    for _ in range(_CALLS):
        flush()
        traces.append(kernels_of(call))
        if _total_ms(traces[-1]) > _ENOUGH_MS:
            break
    traces.sort(key=_total_ms)
    return {"kernels": traces[len(traces) // 2], "peak_bytes": torch.cuda.max_memory_allocated() - held}


def trace_cpu(call: Callable[[], Any], extensions: Iterable[Any]) -> dict[str, Any]:
    """The calls into built modules stand for kernels."""
    modules = {getattr(module, "__name__", None) for module in extensions}
    kernels: list[Launch] = []
    entered = 0.0

    def watch(frame: Any, event: str, function: Any) -> None:
        nonlocal entered
        if event in ("c_call", "c_return") and getattr(function, "__module__", None) in modules - {None}:
            if event == "c_return":
                kernels.append(
                    (function.__name__, (entered - started) * 1e3, (time.perf_counter() - entered) * 1e3, 0)
                )
            entered = time.perf_counter()

    with profiler.profile(profile_memory=True, use_kineto=True) as recorded:
        origin_ns, started = time.time_ns(), time.perf_counter()
        sys.setprofile(watch)
        try:
            call()
        finally:
            sys.setprofile(None)
        total_ms = (time.perf_counter() - started) * 1e3
    events = sorted(_events(recorded), key=lambda event: event.start_ns())
    # Operators that a library registered with the dispatcher.
    registered = [
        event
        for event in events
        if "::" in event.name() and not event.name().startswith(("aten::", "mkl", "prim"))
    ]
    operators = [_launch(event, origin_ns) for event in events if "::" in event.name()]
    timeline = _outermost(kernels + operators)
    kernels = kernels or [_launch(event, origin_ns) for event in registered if modules]
    changes = [event.nbytes() for event in events if event.name() == "[memory]"]
    return {
        "kernels": kernels,
        "timeline": timeline,
        "total_ms": total_ms,
        "peak_bytes": max(itertools.accumulate(changes, initial=0)),
    }


def _outermost(calls: list[Launch]) -> list[Launch]:
    kept: list[Launch] = []
    for call in sorted(calls, key=lambda call: (call[1], -call[2])):
        if not kept or call[1] >= kept[-1][1] + kept[-1][2]:
            kept.append(call)
    return kept


def _events(recorded: profiler.profile) -> list[Any]:
    return list(recorded.kineto_results.events()) if recorded.kineto_results else []


class FlopCounter(TorchDispatchMode):
    """Counts matrix products, convolutions and attention, by torch's own formulas."""

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry

        super().__init__()  # type: ignore[no-untyped-call]
        self.total, self._formulas = 0, flop_registry
        self.saw_cudnn_layer = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        self.saw_cudnn_layer |= function.overloadpacket.__name__ in (
            "convolution",
            "_convolution",
            "_cudnn_rnn",
        )
        if formula := self._formulas.get(function.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result
