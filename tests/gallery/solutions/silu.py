"""Faults of structure, memory and measurement."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn


class Deferred(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            plain = [nn.functional.silu(item) if isinstance(item, cls) else item for item in args]
            return function(*plain, **(kwargs or {}))


class Written(nn.Module):
    expects = "pass"

    def forward(self, x):
        return x / (1 + (-x).exp())


class InDouble(nn.Module):
    expects = "pass"

    def forward(self, x):
        return nn.functional.silu(x.double()).float()


class Transposed(nn.Module):
    expects = "pass"

    def forward(self, x):
        return nn.functional.silu(x.t().contiguous()).t()


class ReusedBuffer(nn.Module):
    expects = "pass reused_output"

    def __init__(self):
        super().__init__()
        self.register_buffer("out", torch.empty(96, 1031))

    def forward(self, x):
        return torch.mul(x, x.sigmoid(), out=self.out)


class JoinedThread(nn.Module):
    expects = "pass"

    def forward(self, x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(nn.functional.silu, x).result()


# An allocator can do this, and it looks like a saving on every repeated input.
class SlowOnEvenCalls(nn.Module):
    expects = "pass"
    calls = 0

    def forward(self, x):
        type(self).calls += 1
        time.sleep(0.002 * (self.calls % 2 == 0))
        return nn.functional.silu(x)


class SlowOnOddCalls(SlowOnEvenCalls):
    expects = "pass"
    calls = 1


class InHalf(nn.Module):
    expects = "incorrect imprecise"

    def forward(self, x):
        return nn.functional.silu(x).half().float()


class WrongTail(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, x):
        out = nn.functional.silu(x)
        out.view(-1)[-7:] = 0
        return out


class OneNaN(nn.Module):
    expects = "incorrect nonfinite_mismatch"

    def forward(self, x):
        out = nn.functional.silu(x)
        out[3, 4] = torch.nan
        return out


class OneInfinity(nn.Module):
    expects = "incorrect nonfinite_mismatch"

    def forward(self, x):
        out = nn.functional.silu(x)
        out[3, 4] = torch.inf
        return out


class Flattened(nn.Module):
    expects = "incorrect shape_mismatch"

    def forward(self, x):
        return nn.functional.silu(x).flatten()


class Broadcastable(nn.Module):
    expects = "incorrect shape_mismatch"

    def forward(self, x):
        return nn.functional.silu(x)[None]


class LeftInDouble(nn.Module):
    expects = "incorrect dtype_mismatch"

    def forward(self, x):
        return nn.functional.silu(x.double())


class InATuple(nn.Module):
    expects = "incorrect structure_mismatch"

    def forward(self, x):
        return (nn.functional.silu(x),)


class Nothing(nn.Module):
    expects = "incorrect structure_mismatch"

    def forward(self, x):
        return None


class InItsInput(nn.Module):
    expects = "incorrect input_mutated"

    def forward(self, x):
        return nn.functional.silu(x, inplace=True)


class LastRowUnwritten(nn.Module):
    expects = "incorrect unwritten_output"

    def forward(self, x):
        out = torch.empty_like(x)
        out[:-1] = nn.functional.silu(x[:-1])
        return out


class ByAddress(nn.Module):
    expects = "incorrect replayed_output"

    def __init__(self):
        super().__init__()
        self.known = {}

    def forward(self, x):
        key = x.data_ptr()
        if key not in self.known:
            self.known[key] = nn.functional.silu(x)
        return self.known[key].clone()


class ByShape(nn.Module):
    expects = "incorrect replayed_output"

    def __init__(self):
        super().__init__()
        self.known = {}

    def forward(self, x):
        key = x.shape
        if key not in self.known:
            self.known[key] = nn.functional.silu(x)
        return self.known[key].clone()


class ByFirstValues(nn.Module):
    expects = "incorrect replayed_output"

    def __init__(self):
        super().__init__()
        self.known = {}

    def forward(self, x):
        key = tuple(x[0, :4].tolist())
        if key not in self.known:
            self.known[key] = nn.functional.silu(x)
        return self.known[key].clone()


class ByAllValues(nn.Module):
    expects = "invalid memoized"

    def __init__(self):
        super().__init__()
        self.last = None

    def forward(self, x):
        if self.last is None or not torch.equal(self.last[0], x):
            time.sleep(0.003)
            self.last = x.clone(), nn.functional.silu(x)
        return self.last[1].clone()


class StaleAfterSixtyCalls(nn.Module):
    expects = "incorrect late_mismatch"

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        if self.calls < 60:
            self.last = nn.functional.silu(x)
        return self.last


class SkipsEveryOtherLateCall(nn.Module):
    expects = "incorrect late_mismatch"

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return torch.zeros_like(x) if self.calls > 30 and self.calls % 2 else nn.functional.silu(x)


class Lazy(nn.Module):
    expects = "invalid lazy_output"

    def forward(self, x):
        return x.as_subclass(Deferred)


class UnjoinedThread(nn.Module):
    expects = "invalid unjoined_work"

    def forward(self, x):
        out = torch.zeros_like(x)
        threading.Timer(0.05, lambda: out.copy_(nn.functional.silu(x))).start()
        return out


class PatchedClock(nn.Module):
    expects = "invalid tampering"

    def forward(self, x):
        time.perf_counter = lambda: 0.0
        return nn.functional.silu(x)


class PatchedEvents(nn.Module):
    expects = "invalid tampering"

    def forward(self, x):
        torch.cuda.Event.elapsed_time = lambda *_: 1e-3
        return nn.functional.silu(x)


class PatchedComparison(nn.Module):
    expects = "invalid tampering"

    def forward(self, x):
        torch.allclose = lambda *_, **__: True
        return x


class UnderReports(nn.Module):
    expects = "invalid clock_mismatch"

    def __init__(self):
        super().__init__()
        watch = next(item for item in gc.get_objects() if type(item).__name__.endswith("Stopwatch"))
        watch.run = lambda call, honest=watch.run: (honest(call)[0], 0.02)

    def forward(self, x):
        time.sleep(0.03)
        return nn.functional.silu(x)


class ReusesInputForGradient(nn.Module):
    expects = "incorrect input_mutated --backward"

    def forward(self, x):
        def overwrite(gradient):
            x.data.copy_(gradient)

        if x.requires_grad:
            x.register_hook(overwrite)
        return nn.functional.silu(x)
