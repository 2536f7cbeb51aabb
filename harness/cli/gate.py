"""The `gate` command."""

import contextlib
import dataclasses
import functools
import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness import targets
from harness.cli import common
from harness.cli.judging import evaluate_with_progress, save_and_print, write_repro
from harness.gate import selection
from harness.gate.baseline import Baseline
from harness.gate.changes import Changes, changed_since
from harness.gate.outcome import Outcome, decide, of_left_out, of_unreadable
from harness.gate.revision import Revision, checked_out
from harness.gate.selection import Item, LeftOut, Pair
from harness.report import ci, terminal
from harness.results import migrations
from harness.results.schema import Result
from harness.results.storage import read_folders
from harness.scheduling.scheduler import InProcessPool, Scheduler
from harness.spec import catalog
from harness.spec.job import Job


def _add_flags(parser: ArgumentParser) -> None:
    common.add_flags(
        parser, "problem", action="append", default=[], help="default: all in ./problems and ./solutions"
    )
    common.add_flags(parser, "solution", action="append", default=[])
    common.add_flags(
        parser, f"{common.JUDGING_FLAGS} case set seed backward sanitize keep-source out json repro"
    )
    parser.set_defaults(policy="release")
    common.add_flags(
        parser,
        "against",
        metavar="compile|FILE.py|REF",
        help="also time this; a slowdown since a git ref fails; can be repeated",
    )
    add = parser.add_argument
    add(
        "--changed-since",
        metavar="REF",
        help="only solutions whose files or problem differ from this git ref",
    )
    add("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    add("--baseline", type=Path, metavar="DIR", help="earlier results; a slowdown beyond the noise fails")
    add(
        "--may-skip",
        action="append",
        default=[],
        metavar="NAME",
        help="this problem's solutions may go unjudged here; can be repeated",
    )
    without_gpu = parser.add_mutually_exclusive_group().add_argument
    without_gpu("--compile-only", action="store_true", help="use no GPU; a CUDA solution need only compile")
    without_gpu(
        "--require-gpu", action="store_true", help="fail where there is no GPU, or a solution can't run"
    )


def _gate(arguments: Namespace) -> int:
    refs = [name for name in arguments.against if name != "compile" and not name.endswith(".py")]
    arguments.against = [name for name in arguments.against if name not in refs]
    chosen = _chosen(arguments)
    baseline = arguments.baseline and Baseline(
        read_folders([arguments.baseline], terminal.warn_of_corrupt_file)
    )
    common.check_writable(arguments.out)
    if arguments.junit:
        common.check_writable(arguments.junit.parent, "--junit")
    on_actions = os.environ.get("GITHUB_ACTIONS") == "true" and not arguments.json
    with contextlib.ExitStack() as stack:
        revisions = [stack.enter_context(checked_out(ref)) for ref in refs]
        if on_actions:
            stack.enter_context(ci.commands_stopped())
        outcomes, statuses = _judge_all(arguments, chosen, baseline, revisions) if chosen else ([], [])
    lacks_gpu = arguments.require_gpu and not targets.gpus()
    closing = ci.tally(outcomes) or f"No solution has changed since {arguments.changed_since}"
    closing += ". --require-gpu was given, and there is no GPU here" * lacks_gpu
    out = terminal.console(stderr=arguments.json)
    if unjudged := sorted(
        {each.problem for each in outcomes if each.kind == "skipped" and not each.is_excused}
    ):
        flags = shlex.join(word for name in unjudged for word in ("--may-skip", name))
        out.print(terminal.plain(f"Not everything got a verdict. To allow that, pass {flags}.", "yellow"))
    out.print(terminal.plain(f"{closing}.", "bold"))
    if arguments.junit:
        common.write_output(arguments.junit, ci.junit(outcomes), "--junit")
    if on_actions:
        _report_to_actions(outcomes)
    if lacks_gpu or any(outcome.kind == "failed" for outcome in outcomes):
        return common.SOLUTION_FAILED
    if "problem_error" in statuses:
        return common.BAD_USAGE
    return common.NOT_JUDGED if unjudged or "harness_error" in statuses else common.OK


def _chosen(arguments: Namespace) -> list[Item]:
    chosen = selection.select(arguments.problem, arguments.solution, arguments.problems)
    # A bad policy, name, case or constant is reported before anything starts.
    policy = common.policy_of(arguments)
    arguments.may_skip = _excused_names(arguments, chosen)
    for pair in (item for item in chosen if isinstance(item, Pair)):
        common.options_of(arguments).timed_workload(pair.problem)
    if arguments.changed_since is None:
        return chosen
    changed = changed_since(arguments.changed_since)
    if catalog.policy_paths().get(arguments.policy, Path(arguments.policy)).resolve() in changed:
        return chosen
    changes = Changes(changed, policy, _earlier_results(arguments))
    return [item for item in chosen if changes.affect(item)]


def _excused_names(arguments: Namespace, chosen: list[Item]) -> list[str]:
    """Return the names that results give the problems of --may-skip, which may be named as for --problem."""
    known = {each.problem for each in chosen if isinstance(each, LeftOut)}
    known.update(each.problem.name for each in chosen if isinstance(each, Pair))
    return [
        name if name in known else catalog.find_problem(name, arguments.problems).name
        for name in arguments.may_skip
    ]


def _earlier_results(arguments: Namespace) -> list[Result]:
    """Return the results in --out from runs that can be expected to have read what this one would."""
    policy, options = common.policy_of(arguments), common.options_of(arguments)
    if policy.environment or not arguments.out.is_dir():
        return []
    device = "cpu" if arguments.compile_only else options.device.partition(":")[0]
    kinds = [device] if device != "auto" else ["cuda"] if targets.gpus() else ["cpu", "emulated"]
    hashes = policy.hash, *migrations.old_policy_hashes(policy)
    return [
        result
        for result in read_folders([arguments.out], lambda *_: None)
        if (result.device or {}).get("type") in kinds
        and (result.policy and result.policy.hash) in hashes
        and result.settings.get("backward", False) >= options.backward
        and not result.settings.get("constants")
    ]


def _judge_all(
    arguments: Namespace,
    chosen: list[Item],
    baseline: Baseline | None,
    revisions: list[Revision],
) -> tuple[list[Outcome], list[str]]:
    policy, options = common.policy_of(arguments), common.options_of(arguments)
    if arguments.compile_only:
        options = dataclasses.replace(options, device="cpu")
    outcomes: list[Outcome] = []
    statuses: list[str] = []
    tests = [each.slowdown for each in (baseline, *revisions) if each]
    with terminal.result_printer(arguments.json) as print_result, Scheduler([InProcessPool()]) as scheduler:
        for item in chosen:
            if isinstance(item, Pair):
                job = Job(item.problem, item.solution, policy, options)
                for revision in revisions:
                    job = revision.added_to(job)
                judge = functools.partial(evaluate_with_progress, scheduler, job)
                outcome = decide(
                    judge, tests, arguments.require_gpu and job.problem.name not in arguments.may_skip
                )
                statuses += save_and_print(outcome.result, arguments.out, print_result)
                is_first_failure = all(each.kind != "failed" for each in outcomes)
                write_repro(arguments.repro if is_first_failure else None, job, outcome.result)
            else:
                outcome = of_left_out(item) if isinstance(item, LeftOut) else of_unreadable(item)
                print_result(outcome.result, None)
                statuses.append(outcome.result.status)
            # If anything but a GPU was missing, such as a compiler, it wasn't even compiled.
            is_compiled = arguments.compile_only and outcome.lacks_only_a_gpu
            if outcome.kind == "skipped" and (is_compiled or outcome.problem in arguments.may_skip):
                outcome = dataclasses.replace(outcome, is_excused=True)
            outcomes.append(outcome)
    return outcomes, statuses


def _report_to_actions(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        for line in ci.annotations(outcome):
            print(line)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), open(summary, "a", encoding="utf-8") as stream:
            stream.write(ci.job_summary(outcomes))


GATE = common.Command(_add_flags, _gate)
