"""The commands on one problem: judging, profiling, compiling and auditing."""

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness import __version__, catalog
from harness.cli import exits, flags, output
from harness.compiling import compile_solution
from harness.options import Options
from harness.policy import Policy
from harness.problem import Problem
from harness.report import terminal
from harness.report.profile import as_trace, show_profile
from harness.result import Result
from harness.solution import Solution, load_solution
from harness.workshop import Workshop


def audit_flags(parser: ArgumentParser) -> None:
    flags.add(parser, "problem", required=True)
    flags.add(parser, f"{flags.RULES} case set json")


def judge_flags(parser: ArgumentParser) -> None:
    audit_flags(parser)
    flags.add(parser, "solution seed backward against sanitize author out")
    parser.add_argument("--version", action="version", version=f"kernel-harness {__version__}")


def profile_flags(parser: ArgumentParser) -> None:
    audit_flags(parser)
    flags.add(parser, "seed sanitize")
    flags.add(parser, "solution", help="default: the first known solution that runs here")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace that ui.perfetto.dev opens")
    parser.set_defaults(policy="quick")


def compile_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    flags.add(parser, "problem", help="needed where the constructor takes arguments")
    flags.add(parser, "problems policy json")


def _task(arguments: Namespace) -> tuple[Problem, Policy, Options]:
    problem, options = (
        catalog.find_problem(arguments.problem, arguments.problems),
        flags.options_of(arguments),
    )
    options.timed_constants(problem)
    return problem, flags.policy_of(arguments), options


def _solutions(arguments: Namespace, problem: Problem) -> list[Solution]:
    return [load_solution(arguments.solution)] if arguments.solution else catalog.find_solutions(problem)


def judge_showing_progress(
    workshop: Workshop, problem: Problem, solution: Solution, policy: Policy, options: Options
) -> Result:
    with terminal.progress(f"{problem.name}, {solution.author}") as progress:
        progress("starting")
        # Only now, so that the workers' parent imports torch meanwhile.
        from harness.judge import judge

        return judge(workshop, problem, solution, policy, options, progress)


def judge(arguments: Namespace) -> int:
    problem, policy, options = _task(arguments)
    solutions = _solutions(arguments, problem)
    flags.check_writable(arguments.out)
    statuses = []
    with output.reporter(arguments.json) as report, Workshop() as workshop:
        for solution in solutions:
            named = dataclasses.replace(solution, author=arguments.author or solution.author)
            result = judge_showing_progress(workshop, problem, named, policy, options)
            statuses += output.save_and_report(result, arguments.out, report)
    return exits.for_statuses(statuses)


def profile(arguments: Namespace) -> int:
    problem, policy, options = _task(arguments)
    options, solutions = dataclasses.replace(options, profile=True), _solutions(arguments, problem)
    if arguments.trace:
        flags.check_writable(arguments.trace.parent, "--trace")
    with output.reporter(arguments.json) as report, Workshop() as workshop:
        for solution in solutions:
            result = judge_showing_progress(workshop, problem, solution, policy, options)
            if result.status != "not_run":
                break
        report(result, None)
    if result.profile and not arguments.json:
        show_profile(terminal.console(), result.profile)
    if result.profile and arguments.trace:
        flags.write_output(arguments.trace, as_trace(result.profile).encode(), "--trace")
    return exits.for_statuses([result.status])


def compile_file(arguments: Namespace) -> int:
    solution, policy = load_solution(arguments.file), flags.policy_of(arguments)
    problem = catalog.find_problem(arguments.problem, arguments.problems) if arguments.problem else None
    with output.reporter(arguments.json) as report, Workshop() as workshop:
        with terminal.progress(solution.path.name) as progress:
            result = compile_solution(workshop, solution, problem, policy, progress)
        report(result, None)
    return exits.for_statuses([result.status])


def audit(arguments: Namespace) -> int:
    problem, policy, options = _task(arguments)
    with Workshop() as workshop, terminal.progress(problem.name) as progress:
        from harness.judge import audit_problem

        findings = audit_problem(workshop, problem, policy, options, progress)
    if arguments.json:
        print(
            json.dumps({"problem": problem.name, "findings": [dataclasses.asdict(each) for each in findings]})
        )
    else:
        out = terminal.console()
        verdict = "passing it shows less than it should" if findings else "no flaw found"
        out.print(terminal.plain(f"{problem.name}: {verdict}"))
        terminal.show_findings(out, findings)
    return exits.BAD_USAGE if findings else exits.OK
