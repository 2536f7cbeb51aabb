"""Turns what a worker's emulator has observed into findings."""

from collections.abc import Iterable

from harness.build.service import BuildSession
from harness.emulator.protocol import Observation
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Finding, Status

_STATUSES: dict[str, Status] = {
    **dict.fromkeys((Code.BAD_ACCESS, Code.OUT_OF_BOUNDS_WRITE, Code.UNSET_SHARED_MEMORY), "incorrect"),
    **dict.fromkeys((Code.RACE, Code.DIVERGENT_BARRIER), "incorrect"),
    **dict.fromkeys((Code.LAUNCH_FAILED, Code.CUDA_ERROR), "runtime_error"),
    Code.UNJOINED_WORK: "invalid",
}
_MESSAGE_CHARS, _MAX_KERNELS = 600, 1000


class TooLongError(EvaluationError):
    """A call took more steps than the emulator was allowed."""

    def __init__(self) -> None:
        message = "A call takes too many steps to emulate. It may be in an endless loop, or only slow."
        super().__init__("not_run", Code.NOT_EMULATED, message)


class FaultError(EvaluationError):
    """The emulator saw the cause of a failure itself, so no hazard is needed to explain it."""


class Observations:
    def __init__(self, builds: BuildSession) -> None:
        self._builds = builds
        # The first of each code.
        self.hazards: dict[str, Finding] = {}
        # The symbols of the kernels that have run.
        self.launched: set[str] = set()
        # What the emulator lacks for a kernel language that has been imported.
        self.missing_driver: str | None = None
        self.is_spoilt = False

    def add(self, observations: Iterable[Observation]) -> None:
        """Raise EvaluationError for one that ends the evaluation."""
        for each in observations:
            if each.kind == "launched":
                self.launched.update([each.message][: _MAX_KERNELS - len(self.launched)])
                continue
            if each.kind == "imported":
                self.missing_driver = each.message[:_MESSAGE_CHARS]
                continue
            if each.kind == "spoilt":
                self.is_spoilt = True
                continue
            if each.kind == "too_long":
                raise TooLongError
            finding = self._finding(each)
            if each.kind == "hazard":
                self.hazards.setdefault(finding.code, finding)
                continue
            if each.kind == "lack":
                error = EvaluationError(
                    "not_run", Code.NOT_EMULATED, f"The emulator lacks {finding.message}."
                )
            else:
                kind = FaultError if each.kind == "fault" else EvaluationError
                error = kind(_STATUSES[finding.code], finding.code, finding.message)
            raise error.at(finding.file, finding.line)

    def _finding(self, observation: Observation) -> Finding:
        message = observation.message[:_MESSAGE_CHARS]
        places = [self._builds.locate(*each) if each else None for each in observation.places[:2]]
        for number, place in enumerate(places):
            message = message.replace(
                f"{{{number}}}", f"{place.file}:{place.line}" if place else "an unknown line"
            )
        code = observation.code if observation.code in _STATUSES else Code.CUDA_ERROR
        if not (first := next(iter(places), None)):
            return Finding(str(code), "warning", message)
        shown = f"\n    {first.source}" if first.source and observation.kind != "lack" else ""
        return Finding(str(code), "warning", message + shown, first.file, first.line)
