"""What `--tune` does."""

from argparse import Namespace

from harness.cli import common
from harness.errors import UsageError
from harness.report import terminal
from harness.report.tuning import show_tuning
from harness.results.storage import save_result
from harness.scheduling.batch_scheduler import BatchScheduler
from harness.spec.job import Job
from harness.spec.tuning import parse_choices
from harness.tune.search import configurations_of, tune

# Rough verdicts are mostly timings, which run one at a time. Further judges would only take long to start.
_JUDGES_PER_GPU = 3


def run_tuning(arguments: Namespace, jobs: list[Job]) -> int:
    if len(jobs) > 1:
        raise UsageError(
            f"{jobs[0].problem.name} has {len(jobs)} solutions. Name the one to tune with --solution."
        )
    for flag in ("watch", "traces", "repro"):
        if getattr(arguments, flag):
            raise UsageError(f"--{flag} is for one verdict, and --tune makes many. Leave one of them out.")
    if len(choices := dict(map(parse_choices, arguments.tune))) < len(arguments.tune):
        raise UsageError("--tune names a constant twice. List all of its values in one flag.")
    configurations = configurations_of(jobs[0], choices)
    common.check_writable(arguments.out)
    with terminal.result_printer(arguments.json) as print_result:
        with (
            terminal.progress(jobs[0].problem.name) as progress,
            BatchScheduler(arguments.device, judges_per_gpu=_JUDGES_PER_GPU) as scheduler,
        ):
            tuning = tune(configurations, scheduler, progress)
        results = [each.result for each in (*configurations, tuning.confirmation) if each]
        saved = [(each, save_result(each, arguments.out)) for each in results]
        if not arguments.json:
            show_tuning(terminal.console(), tuning)
        for result, path in saved if arguments.json else [saved[-1 if tuning.confirmation else 0]]:
            print_result(result, path)
    statuses = [each.status for each in results]
    return common.OK if "pass" in statuses else common.exit_status(statuses)
