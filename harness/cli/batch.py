"""`batch`."""

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness import device
from harness.batch.plan import Plan, Settings
from harness.batch.running import run_batch
from harness.cli import exits, flags, output
from harness.records import SUMMARY_FILE
from harness.report import terminal
from harness.report.summary import batch_progress, show_summary
from harness.result import Result


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        metavar="DIR|FILE.jsonl",
        help="a KernelBench run folder, a folder of <problem>.py files, or JSON Lines",
    )
    flags.add(parser, "out", required=True, help="where results go; run again with the same to resume")
    flags.add(parser, f"{flags.RULES} set seed backward against sanitize")
    flags.add(parser, "author", help="default: the run's name")
    flags.add(parser, "json", help="print each result, one a line, and leave the summary to stderr")
    parser.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster to join, or `local` to start one")


def batch(arguments: Namespace) -> int:
    # Verdicts from a CPU must not be resumed as a GPU's, while one GPU stands for another.
    kind = arguments.device.partition(":")[0] if arguments.ray else device.choose(arguments.device).type
    options = dataclasses.replace(flags.options_of(arguments), device=kind)
    settings = Settings(
        arguments.source.resolve(), arguments.problems, flags.policy_of(arguments), options, arguments.author
    )
    plan = Plan(settings)
    flags.check_writable(arguments.out)
    with output.reporter(arguments.json) as report, batch_progress(len(plan.entries)) as (progress, advance):

        def on_result(result: Result) -> None:
            advance(result)
            if arguments.json:
                report(result, None)

        summary = run_batch(plan, arguments.out, arguments.device, arguments.ray, progress, on_result)
    show_summary(terminal.console(stderr=arguments.json), summary.as_dict())
    flags.write_output(
        arguments.out / SUMMARY_FILE, json.dumps(summary.as_dict(), indent=1).encode(), "--out"
    )
    return exits.for_statuses(summary.statuses)
