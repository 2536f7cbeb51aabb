"""`gate`."""

import contextlib
import dataclasses
import functools
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness import catalog, device
from harness.cli import exits, flags, output
from harness.cli.judging import judge_showing_progress
from harness.gate import selection
from harness.gate.baseline import Baseline
from harness.gate.outcome import Outcome, decide, of_broken
from harness.gate.selection import Broken, Pair
from harness.records import read_folders
from harness.report import ci, terminal
from harness.workshop import Workshop


def add_flags(parser: ArgumentParser) -> None:
    flags.add(
        parser, "problem", action="append", default=[], help="default: all in ./problems and ./solutions"
    )
    flags.add(parser, "solution", action="append", default=[])
    flags.add(parser, f"{flags.RULES} case set seed backward against sanitize out json")
    add = parser.add_argument
    add(
        "--changed-since",
        metavar="REF",
        help="only solutions whose files or problem differ from this git ref",
    )
    add("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    add("--baseline", type=Path, metavar="DIR", help="earlier results; a slowdown beyond the noise fails")
    without_gpu = parser.add_mutually_exclusive_group().add_argument
    without_gpu("--compile-only", action="store_true", help="use no GPU; a CUDA solution need only compile")
    without_gpu(
        "--require-gpu", action="store_true", help="fail where there is no GPU, or a solution can't run"
    )


def gate(arguments: Namespace) -> int:
    chosen = _chosen(arguments)
    baseline = arguments.baseline and Baseline(read_folders([arguments.baseline], output.name_damage))
    flags.check_writable(arguments.out)
    if arguments.junit:
        flags.check_writable(arguments.junit.parent, "--junit")
    on_actions = os.environ.get("GITHUB_ACTIONS") == "true" and not arguments.json
    with ci.commands_stopped() if on_actions else contextlib.nullcontext():
        outcomes, statuses = _judge_all(arguments, chosen, baseline) if chosen else ([], ["pass"])
    lacks_gpu = arguments.require_gpu and not device.gpus()
    closing = ci.tally(outcomes) or f"No solution has changed since {arguments.changed_since}"
    closing += ". --require-gpu was given, and there is no GPU here" * lacks_gpu
    terminal.console(stderr=arguments.json).print(terminal.plain(f"{closing}.", "bold"))
    if arguments.junit:
        flags.write_output(arguments.junit, ci.junit(outcomes), "--junit")
    if on_actions:
        _tell_actions(outcomes)
    if lacks_gpu or any(outcome.kind == "failed" for outcome in outcomes):
        return exits.SOLUTION_FAILED
    return exits.for_statuses(statuses)


def _chosen(arguments: Namespace) -> list[Pair | Broken]:
    chosen = selection.select(arguments.problem, arguments.solution, arguments.problems)
    flags.policy_of(arguments)
    for pair in (item for item in chosen if isinstance(item, Pair)):
        flags.options_of(arguments).timed_constants(pair.problem)
    if arguments.changed_since is None:
        return chosen
    changed = selection.changed_since(arguments.changed_since)
    if catalog.policy_paths().get(arguments.policy, Path(arguments.policy)).resolve() in changed:
        return chosen
    return [item for item in chosen if selection.is_touched(item, changed)]


def _judge_all(
    arguments: Namespace, chosen: list[Pair | Broken], baseline: Baseline | None
) -> tuple[list[Outcome], list[str]]:
    policy, options = flags.policy_of(arguments), flags.options_of(arguments)
    if arguments.compile_only:
        options = dataclasses.replace(options, device="cpu")
    outcomes: list[Outcome] = []
    statuses: list[str] = []
    with output.reporter(arguments.json) as report, Workshop() as workshop:
        for item in chosen:
            if isinstance(item, Broken):
                outcome = of_broken(item)
                report(outcome.result, None)
                statuses.append(outcome.result.status)
            else:
                judge = functools.partial(
                    judge_showing_progress, workshop, item.problem, item.solution, policy, options
                )
                outcome = decide(judge, baseline, arguments.require_gpu)
                statuses += output.save_and_report(outcome.result, arguments.out, report)
            if arguments.compile_only and outcome.kind == "skipped":
                # Without a compiler, say, not even that was shown.
                statuses.append("compiled" if outcome.lacks_only_a_gpu else "harness_error")
            outcomes.append(outcome)
    return outcomes, statuses


def _tell_actions(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        for line in ci.annotations(outcome):
            print(line)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), open(summary, "a", encoding="utf-8") as stream:
            stream.write(ci.job_summary(outcomes))
