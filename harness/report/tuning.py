"""Shows a tuning's configurations on a terminal."""

from rich.console import Console

from harness.report.cells import plain, table
from harness.tune.search import Configuration, Tuning


def _spelled(configuration: Configuration) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in configuration.values.items())


def show_tuning(out: Console, tuning: Tuning) -> None:
    ranked = sorted(
        tuning.configurations, key=lambda each: (not each.speedup, each.is_dropped, -each.speedup)
    )
    rows = [
        (
            _spelled(each),
            "dropped as slow" if each.is_dropped and each.speedup else each.result.status,
            each.result.findings[0].code if each.result.status != "pass" and each.result.findings else "",
            f"{each.speedup:.2f}x" if each.speedup else "",
        )
        for each in ranked
    ]
    out.print(table(("configuration", "status", "cause", "speedup"), rows, 3), "")
    if len(best := tuning.best_by_case) > 1:
        by_case = [(case, _spelled(each), f"{each.speedup_in(case):.2f}x") for case, each in best.items()]
        out.print(table(("case", "best configuration", "speedup"), by_case, 2), "")
    if winner := tuning.confirmation:
        out.print(
            plain(f"The winner is {_spelled(winner)}. Measured again, it is {winner.speedup:.2f}x.", "bold")
        )
    elif any(each.result.status == "pass" for each in ranked):
        out.print(plain("Nothing was timed here, so there is no winner.", "yellow"))
    else:
        out.print(plain("No configuration passed. This is the first one's result.", "red"))
