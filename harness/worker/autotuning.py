"""Makes Triton's autotuners use a given configuration, rather than the one that is fastest here."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from harness.worker.call import Traps, Tuning

_AUTOTUNER = "triton.runtime.autotuner"
_QUICK_BLOCK = 1 << 15


def is_passed_over(error: BaseException) -> bool:
    """Return whether an autotuner goes on without a configuration that raises this."""
    return type(error).__name__ in ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


class ForcedConfig:
    """Each autotuner uses its configuration of this number, counting round again if it has fewer.

    Without a number, the autotuners choose as usual and are only watched.
    """

    def __init__(self, number: int | None) -> None:
        self._number, self._most = number, 0
        self._used: dict[str, str] = {}

    @property
    def tuning(self) -> Tuning:
        return Tuning(self._most, "; ".join(f"{name} with {config}" for name, config in self._used.items()))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        if _AUTOTUNER not in sys.modules:
            yield
            return
        autotuner = sys.modules[_AUTOTUNER].Autotuner
        usual = autotuner.run

        def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if config := self._choose(tuner, args, kwargs):
                try:
                    with mock.patch.object(tuner, "configs", [config]):
                        return usual(tuner, *args, **kwargs)
                except Exception as error:
                    if not is_passed_over(error):
                        error.add_note(f"It ran {self.tuning.used}.")
                        raise
                    self._used.pop(tuner.base_fn.__name__, None)
            return usual(tuner, *args, **kwargs)

        with mock.patch.object(autotuner, "run", run):
            yield

    def _choose(self, tuner: Any, args: Any, kwargs: Any) -> Any:
        if len(tuner.configs) < 2:
            return None
        # A solution's own rules for pruning may read the arguments.
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configs = list(tuner.prune_configs(kwargs))
        self._most = max(self._most, len(configs))
        if self._number is None or not configs:
            return None
        config = configs[self._number % len(configs)]
        settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
        self._used[tuner.base_fn.__name__] = ", ".join(f"{name}={value}" for name, value in settings.items())
        return config


@contextlib.contextmanager
def triton_traps(traps: Traps) -> Iterator[ForcedConfig]:
    limits = sys.modules.get("triton._utils") if traps.limits_blocks else None
    smaller = mock.patch.object(limits, "TRITON_MAX_TENSOR_NUMEL", _QUICK_BLOCK, create=True)
    with smaller if limits else contextlib.nullcontext(), (forced := ForcedConfig(traps.config)).active():
        try:
            yield forced
        except Exception as error:
            # Triton wraps the cause once for each nested function, and the judge must see it.
            while limits and isinstance(error.__cause__, Exception):
                error = error.__cause__
            raise error
