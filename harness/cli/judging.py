"""The commands that work on one problem: judging, `profile` and `compile`."""

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness import __version__
from harness.cli import common
from harness.cli.common import Command, exit_status
from harness.cli.watch import watch
from harness.errors import UsageError
from harness.report import terminal
from harness.report.profile import as_trace, show_profile
from harness.report.repro import repro_script
from harness.report.traces import as_traces
from harness.results.codes import Code
from harness.results.schema import SOLUTION_FAILURES, Result
from harness.results.storage import save_result
from harness.scheduling.scheduler import InProcessPool, Scheduler
from harness.spec import catalog
from harness.spec.formats import load_solution
from harness.spec.job import CompileJob, Job, Options
from harness.spec.policy import Policy
from harness.spec.problem import Problem


def add_problem_flags(parser: ArgumentParser) -> None:
    common.add_flags(parser, "problem", required=True)
    common.add_flags(parser, f"{common.JUDGING_FLAGS} case set json")


def _judge_flags(parser: ArgumentParser) -> None:
    add_problem_flags(parser)
    common.add_flags(parser, "solution seed backward against sanitize keep-source author out repro")
    parser.add_argument(
        "--traces", type=Path, metavar="FILE", help="also write the results as FlashInfer's traces"
    )
    parser.add_argument(
        "--tune",
        action="append",
        default=[],
        metavar="NAME=A,B,C",
        help="try each value of a constant of the solution; can be repeated",
    )
    parser.add_argument("--watch", action="store_true", help="judge again at each save, until Ctrl-C")
    parser.add_argument("--version", action="version", version=f"kernel-harness {__version__}")


def _profile_flags(parser: ArgumentParser) -> None:
    add_problem_flags(parser)
    common.add_flags(parser, "seed sanitize")
    common.add_flags(parser, "solution", help="default: the first known solution that runs here")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace that ui.perfetto.dev opens")
    parser.set_defaults(policy="quick")


def _compile_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    common.add_flags(parser, "problem", help="needed if the constructor takes arguments")
    common.add_flags(parser, "problems policy env allow-read json")


def settings_of(arguments: Namespace) -> tuple[Problem, Policy, Options]:
    problem, options = (
        catalog.find_problem(arguments.problem, arguments.problems),
        common.options_of(arguments),
    )
    # An unknown case or constant is reported before anything starts.
    options.timed_workload(problem)
    return problem, common.policy_of(arguments), options


def _jobs(arguments: Namespace, profile: bool = False) -> list[Job]:
    problem, policy, options = settings_of(arguments)
    options, author = dataclasses.replace(options, profile=profile), vars(arguments).get("author")
    solutions = [load_solution(arguments.solution)] if arguments.solution else catalog.find_solutions(problem)
    return [
        Job(problem, dataclasses.replace(each, author=author or each.author), policy, options)
        for each in solutions
    ]


def evaluate_with_progress(scheduler: Scheduler, job: Job) -> Result:
    with terminal.progress(f"{job.problem.name}, {job.solution.author}") as progress:
        return scheduler.evaluate(job, progress)


def save_and_print(result: Result, folder: Path, print_result: terminal.ResultPrinter) -> list[str]:
    """Save and print a result. Return the statuses that decide the exit status."""
    try:
        saved = save_result(result, folder)
    except OSError as error:
        saved = None
        result.add(
            Code.NOT_SAVED, "warning", f"This result couldn't be written to {folder}: {error.strerror}."
        )
    print_result(result, saved)
    return [result.status] if saved else [result.status, "harness_error"]


def write_repro(path: Path | None, job: Job, result: Result) -> None:
    if path and result.status in SOLUTION_FAILURES:
        try:
            common.write_output(path, repro_script(job, result).encode(), "--repro")
            message = f"Run {path} to see this failure without the harness."
        except UsageError as error:
            message = str(error)
        terminal.console(stderr=True).print(terminal.plain(message))


def _judge(arguments: Namespace) -> int:
    jobs, statuses, traces = _jobs(arguments), [], []
    if arguments.tune:
        from harness.cli.tuning import run_tuning

        return run_tuning(arguments, jobs)
    if arguments.traces and not (jobs[0].problem.rules and jobs[0].problem.rules.workloads):
        raise UsageError("--traces needs a problem that is a definition with workloads. Leave it out.")
    common.check_writable(arguments.out)
    with terminal.result_printer(arguments.json) as print_result, Scheduler([InProcessPool()]) as scheduler:

        def judge(job: Job) -> Result:
            result = evaluate_with_progress(scheduler, job)
            statuses.extend(save_and_print(result, arguments.out, print_result))
            write_repro(arguments.repro, job, result)
            if arguments.traces:
                traces.append(as_traces(result, job.problem))
                common.write_output(arguments.traces, "".join(traces).encode(), "--traces")
            return result

        if arguments.watch:
            policy_file = catalog.policy_paths().get(arguments.policy, Path(arguments.policy))
            watch(lambda: _jobs(arguments), judge, policy_file, terminal.console(stderr=arguments.json))
        for job in jobs:
            judge(job)
    return exit_status(statuses)


def _profile(arguments: Namespace) -> int:
    jobs = _jobs(arguments, profile=True)
    if arguments.trace:
        common.check_writable(arguments.trace.parent, "--trace")
    with terminal.result_printer(arguments.json) as print_result, Scheduler([InProcessPool()]) as scheduler:
        for job in jobs:
            result = evaluate_with_progress(scheduler, job)
            if result.status != "not_run":
                break
        print_result(result, None)
    if result.profile and not arguments.json:
        show_profile(terminal.console(), result.profile)
    if result.profile and arguments.trace:
        common.write_output(arguments.trace, as_trace(result.profile).encode(), "--trace")
    return exit_status([result.status])


def _compile(arguments: Namespace) -> int:
    solution, policy = load_solution(arguments.file), common.policy_of(arguments)
    problem = catalog.find_problem(arguments.problem, arguments.problems) if arguments.problem else None
    with terminal.result_printer(arguments.json) as print_result, Scheduler([InProcessPool()]) as scheduler:
        with terminal.progress(solution.path.name) as progress:
            result = scheduler.compile(CompileJob(solution, problem, policy), progress)
        print_result(result, None)
    return exit_status([result.status])


JUDGE = Command(_judge_flags, _judge)
PROFILE = Command(_profile_flags, _profile)
COMPILE = Command(_compile_flags, _compile)
