"""Fails a test whose kernel made a fault, and skips one that the emulator can't run. `emulate` loads it."""

import re
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from harness.emulate.monitor import NotEmulatedError, OverBudgetError, Record, monitor
from harness.emulate.settings import settings

_COUNTS = ("operators", "launches", "threads", "kernel_seconds")
_LACKED, _OVER_BUDGET = "not emulated", "over the budget"


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Summary(), "emulator-summary")


def _begin_phase() -> None:
    monitor.begin_test()
    if program := sys.modules.get("harness.emulate.program"):
        program.clear_error()


pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = pytest.hookimpl(tryfirst=True)(
    _begin_phase
)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[Any]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """The emulator's record decides, since the test may have caught the exception."""
    report = yield
    if call.when == "teardown":
        monitor.record.obstacle = None
    _correct(report, monitor.record, call.excinfo, item.reportinfo())
    return report


def pytest_runtest_logfinish() -> None:
    monitor.end_test()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    """A module may use the GPU as it is imported."""
    monitor.record.obstacle = None
    report = yield
    if report.failed and monitor.record.obstacle:
        _correct(report, monitor.record, None, collector.reportinfo())
    monitor.resume()
    return report


def _correct(
    report: Any, record: Record, raised: pytest.ExceptionInfo[BaseException] | None, place: Any
) -> None:
    # Plain values, since xdist sends them to its controller.
    report.emulator = {name: getattr(record, name) for name in _COUNTS} | {"hazards": record.hazards}
    obstacle = record.obstacle or next(
        _obstacles_behind(raised.value if raised and report.failed else None), None
    )
    if record.faults:
        report.outcome, report.longrepr = "failed", "\n\n".join(record.faults)
    elif obstacle:
        kind = report.emulator["skipped"] = _OVER_BUDGET if isinstance(obstacle, OverBudgetError) else _LACKED
        report.outcome, report.longrepr = (
            "skipped",
            (str(place[0]), (place[1] or 0) + 1, f"{kind}: {obstacle}"),
        )
    if report.failed and record.hazards:
        report.sections.append(("What the emulator saw", "\n\n".join(record.hazards)))
    if record.faults or obstacle:
        vars(report).pop("wasxfail", None)


def _obstacles_behind(error: BaseException | None) -> Iterator[NotEmulatedError]:
    # A shared fixture's exception is raised again for each test that uses it.
    if isinstance(error, NotEmulatedError):
        yield error
    elif error and not isinstance(error, AssertionError) and "harness.emulate.program" in sys.modules:
        from harness.emulator.install import lacks_behind

        yield from (NotEmulatedError(f"The emulator lacks {each}.") for each in lacks_behind(error))


class _Summary:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._skipped: dict[str, set[str]] = {_LACKED: set(), _OVER_BUDGET: set()}
        self._hazards: dict[str, str] = {}
        self._has_failed_to_run = False

    def pytest_runtest_logreport(self, report: Any) -> None:
        seen = getattr(report, "emulator", {})
        if "skipped" in seen:
            self._skipped[seen["skipped"]].add(report.nodeid)
        # A subtest has a report of another class, and counts in its test's.
        elif seen and type(report) is pytest.TestReport and report.when == "call" and not report.skipped:
            self._counts.update({name: seen[name] for name in _COUNTS})
            # The same line does the same in many tests.
            self._hazards |= {re.sub(r"\(\d+, \d+, \d+\)", "", each): each for each in seen["hazards"]}

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_used = self._counts["operators"] or settings().child_mark.exists()
        runs_tests = not (hasattr(session.config, "workerinput") or session.config.option.collectonly)
        if runs_tests and not is_used and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus, self._has_failed_to_run = pytest.ExitCode.NO_TESTS_COLLECTED, True

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        counts, write = self._counts, terminalreporter.write_line
        terminalreporter.section("emulator")
        for each in self._hazards.values():
            write(f"warning: {each}", yellow=True)
        launches, threads, seconds = counts["launches"], counts["threads"], counts["kernel_seconds"]
        write(f"{launches:,} launches, with {threads:,} threads checked in {seconds:.1f} s")
        for kind, tests in self._skipped.items():
            write(f"{len(tests)} skipped as {kind}")
        if self._has_failed_to_run:
            write(
                "error: No test ran on the emulator. Run pytest with -rs to see why tests were skipped.",
                red=True,
            )
