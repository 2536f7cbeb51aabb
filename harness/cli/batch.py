"""The `batch` command."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness.batch.plan import Plan, Settings
from harness.batch.run import run_batch
from harness.cli import common
from harness.errors import listed
from harness.report import terminal
from harness.report.summary import batch_progress, show_summary
from harness.results.schema import Result
from harness.results.storage import SUMMARY_FILE
from harness.spec import catalog

_SHOWN_FILES = 20


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        metavar="DIR|FILE.jsonl",
        help="a KernelBench run folder, a folder of <problem>.py files, or a JSON file",
    )
    common.add_flags(
        parser, "problem", help="judge every file or line as a candidate for this, and rank them"
    )
    common.add_flags(parser, "out", required=True, help="where results go; run again with the same to resume")
    common.add_flags(parser, f"{common.JUDGING_FLAGS} set seed backward against sanitize keep-source")
    common.add_flags(parser, "author", help="default: the run's name")
    common.add_flags(parser, "json", help="print each result, one a line, and leave the summary to stderr")
    common.add_flags(parser, "ray")


def _batch(arguments: Namespace) -> int:
    options = common.batch_options_of(arguments)
    problem = catalog.find_problem(arguments.problem, arguments.problems) if arguments.problem else None
    source, policy = arguments.source.resolve(), common.policy_of(arguments)
    settings = Settings(source, arguments.problems, policy, options, arguments.author, problem)
    plan = Plan(settings)
    common.check_writable(arguments.out)
    if plan.left_out:
        message = (
            f"Not judged, as helpers or for their names or places: {listed(plan.left_out, _SHOWN_FILES)}."
        )
        terminal.console(stderr=True).print(terminal.plain(message, "yellow"))
    with (
        terminal.result_printer(arguments.json) as print_result,
        batch_progress(len(plan.entries)) as (progress, advance),
    ):

        def on_result(result: Result) -> None:
            advance(result.status)
            if arguments.json:
                print_result(result, None)

        summary = run_batch(plan, arguments.out, arguments.device, arguments.ray, progress, on_result)
    show_summary(terminal.console(stderr=arguments.json), summary.as_dict())
    stored = {**summary.as_dict(), "left_out": plan.left_out}
    common.write_output(arguments.out / SUMMARY_FILE, json.dumps(stored, indent=1).encode(), "--out")
    return common.exit_status(summary.statuses)


BATCH = common.Command(_add_flags, _batch)
