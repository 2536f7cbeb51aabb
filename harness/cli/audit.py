"""The `audit` command, which tests a problem or, given a solution, the checks themselves."""

import dataclasses
import itertools
import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Sequence

from harness.cli import common, judging
from harness.cli.common import Command, exit_status
from harness.clients.runtime import Runtime
from harness.mutation.audit import FaultOutcome, choose_faults, judge_faults, with_short_timeout
from harness.report import terminal
from harness.scheduling.local_pool import MAX_JUDGES_PER_GPU, LocalPool
from harness.scheduling.scheduler import Scheduler
from harness.spec.formats import load_solution
from harness.spec.job import Job


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError("give a whole number of at least 1")
    return int(text)


def _flags(parser: ArgumentParser) -> None:
    judging.add_problem_flags(parser)
    common.add_flags(parser, "solution", help="inject faults into this solution, and list those that pass")
    parser.add_argument("--faults", type=_count, default=20, metavar="N", help="how many (default: 20)")
    common.add_flags(parser, "seed backward sanitize")


def _audit(arguments: Namespace) -> int:
    return _audit_solution(arguments) if arguments.solution else _audit_problem(arguments)


def _audit_solution(arguments: Namespace) -> int:
    problem, policy, options = judging.settings_of(arguments)
    job = Job(problem, load_solution(arguments.solution), policy, options)
    faults = [fault for _, fault in choose_faults([job], arguments.faults, options.seed)]
    pool = LocalPool(options.device, judges_per_gpu=MAX_JUDGES_PER_GPU)
    with Scheduler([pool], build_ahead=True) as scheduler:
        with terminal.progress(problem.name) as progress:
            pool.warm_up(progress)
            original = scheduler.evaluate(job, progress)
        if original.status != "pass":
            with terminal.result_printer(arguments.json) as print_result:
                print_result(original, None)
            return exit_status([original.status])
        job, numbers = with_short_timeout(job, original), itertools.count(1)
        with terminal.progress(problem.name) as progress:
            outcomes = judge_faults(
                [(job, fault) for fault in faults],
                scheduler,
                lambda _: progress(f"judged {next(numbers)} of {len(faults)} faults"),
            )
    if arguments.json:
        print(json.dumps({"problem": problem.name, "faults": list(map(dataclasses.asdict, outcomes))}))
    else:
        terminal.console().print(terminal.plain(_describe(problem.name, outcomes)))
    return common.OK


def _describe(name: str, outcomes: Sequence[FaultOutcome]) -> str:
    counts = Counter(each.outcome for each in outcomes)
    lines = [
        f"{name}: of {len(outcomes)} faults, {counts['caught']} were caught, {counts['survived']} still pass,"
        f" {counts['not_built']} didn't compile and {counts['not_judged']} couldn't be judged."
    ]
    for each in outcomes:
        if each.outcome == "survived":
            lines += [f"{each.file}:{each.line}: {each.kind}", f"  - {each.original}", f"  + {each.changed}"]
    if counts["survived"]:
        lines.append("A fault that passes either changes no result, or shows what the checks can't see.")
    return "\n".join(lines)


def _audit_problem(arguments: Namespace) -> int:
    problem, policy, options = judging.settings_of(arguments)
    with Runtime() as runtime, terminal.progress(problem.name) as progress:
        # This imports torch, while the fork server imports its own copy.
        from harness.pipeline.judge import audit_problem

        findings = audit_problem(runtime, problem, policy, options, progress)
    if arguments.json:
        print(json.dumps({"problem": problem.name, "findings": list(map(dataclasses.asdict, findings))}))
    else:
        out = terminal.console()
        verdict = "a pass would mean less than it should" if findings else "no flaw found"
        out.print(terminal.plain(f"{problem.name}: {verdict}"))
        terminal.show_findings(out, findings)
    return common.BAD_USAGE if findings else common.OK


AUDIT = Command(_flags, _audit)
