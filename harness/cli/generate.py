"""The `generate` command."""

import asyncio
import dataclasses
import importlib.util
import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from harness import targets
from harness.cli import common
from harness.errors import UsageError, listed
from harness.generate.prompts import DEFAULT_TEMPLATE, Prompt
from harness.generate.summary import RunSummary
from harness.generate.verdicts import Verdicts
from harness.process.flocks import locked
from harness.report import terminal
from harness.report.summary import batch_progress, show_summary
from harness.report.text import counted
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.results.storage import SUMMARY_FILE
from harness.scheduling.batch_scheduler import BatchScheduler
from harness.spec import catalog
from harness.spec.formats import load_problem
from harness.spec.policy import Policy
from harness.spec.problem import Problem

if TYPE_CHECKING:
    from harness.generate.run import Plan

_SHOWN_CAUSES = 3


def _url(text: str) -> str:
    parts = urlsplit(text := text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ArgumentTypeError("it must be a URL, such as http://localhost:8000/v1")
    return text.rstrip("/").removesuffix("/chat/completions")


def _add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    count: dict[str, Any] = {"type": common.positive_integer, "metavar": "N"}
    add("--endpoint", required=True, type=_url, metavar="URL", help="its key is read from OPENAI_API_KEY")
    add("--model", required=True, metavar="NAME", help="the model's name at the endpoint")
    common.add_flags(parser, "problem", action="append", default=[], help="can be repeated")
    add("--level", action="append", default=[], **count, help="a level of KernelBench; can be repeated")
    add("--samples", default=1, **count, help="conversations for each problem (default: %(default)s)")
    add("--turns", default=1, **count, help="replies in each conversation (default: %(default)s)")
    add("--prompt", type=Path, default=DEFAULT_TEMPLATE, metavar="FILE", help="a Jinja template")
    add("--temperature", type=float, metavar="T", help="default: the endpoint's")
    add("--max-tokens", **count, help="the most that one reply may have (default: the endpoint's)")
    common.add_flags(parser, "parameter")
    add("--requests", default=8, **count, help="how many are sent at once (default: %(default)s)")
    add("--retries", default=6, type=int, metavar="N", help="for each request (default: %(default)s)")
    add(
        "--request-timeout",
        default=600,
        type=common.positive_number,
        metavar="SECONDS",
        help="the wait for one reply (default: %(default)s)",
    )
    common.add_flags(parser, "out", required=True, help="where results go; run again with the same to resume")
    common.add_flags(parser, f"{common.JUDGING_FLAGS} ray")
    common.add_flags(parser, "author", help="default: the model's name")
    common.add_flags(parser, "json", help="print each result, one a line, and leave the summary to stderr")
    parser.set_defaults(set=[], keep_source=True)


def _problems(arguments: Namespace) -> dict[str, Problem]:
    if not (arguments.problem or arguments.problems):
        raise UsageError("Name a problem with --problem, or a whole set with --problems and perhaps --level.")
    known = catalog.problem_paths(arguments.problems)
    names = [] if arguments.problem or arguments.level else list(known)
    levels = [f"level{each}" for each in arguments.level]
    chosen: dict[str, Problem] = {}
    for name in (*arguments.problem, *levels):
        if members := [each for each in known if each.startswith(f"{name}/")]:
            names += members
        elif name in levels:
            raise UsageError(f"There is no {name}. Name a KernelBench checkout with --problems.")
        else:
            problem = catalog.find_problem(name, arguments.problems)
            # However it is spelled, its conversations are the same.
            places = problem.path, problem.path.parent
            usual = next((each for each in known if known[each] in places), problem.name)
            chosen[usual if chosen.get(usual, problem).hash == problem.hash else name] = problem
    if not (chosen := chosen | {name: load_problem(known[name]) for name in names}):
        raise UsageError(f"{arguments.problems} holds no problem. Give --problems a folder of problems.")
    return chosen


def _plan(arguments: Namespace, policy: Policy) -> "Plan":
    from harness.generate.run import Plan

    # A cluster's GPUs aren't known until it has been joined.
    target = None if arguments.ray else targets.choose(arguments.device)
    gpu = target if target in targets.gpus() else None
    is_cpu = arguments.device == "cpu"
    device = "a CPU" if is_cpu else f"a GPU ({gpu.name})" if gpu else "an NVIDIA GPU"
    prompt = Prompt(arguments.prompt, policy, device, "C++" if is_cpu else "CUDA")
    problems = _problems(arguments)
    capability = target.capability if target else "inf"
    if blocked := {name: why for name, each in problems.items() if (why := each.obstacle(capability))}:
        message = f"{listed(blocked)} can't be judged here. {next(iter(blocked.values()))}"
        if len(blocked) == len(problems):
            raise EvaluationError("not_run", Code.UNSUPPORTED_PROBLEM, message)
        terminal.console(stderr=True).print(terminal.plain(f"Left out: {message}", "yellow"))
    usual = {"temperature": arguments.temperature, "max_tokens": arguments.max_tokens}
    parameters: dict[str, Any] = {name: each for name, each in usual.items() if each is not None}
    parameters |= dict(arguments.parameter)
    for name in parameters.keys() & {"model", "messages", "n", "stream"}:
        raise UsageError(f"`generate` sets {name} itself. Leave that --parameter out.")
    asked = {name: each for name, each in problems.items() if name not in blocked}
    return Plan(arguments.model, parameters, prompt, asked, arguments.samples, arguments.turns, arguments.out)


def _generate(arguments: Namespace) -> int:
    if not importlib.util.find_spec("openai"):
        raise UsageError("`generate` needs the openai client. Install this project's [generate] extra.")
    from harness.generate.endpoint import Endpoint
    from harness.generate.run import Run

    plan = _plan(arguments, policy := common.policy_of(arguments))
    options = dataclasses.replace(common.batch_options_of(arguments), discreet=True)
    retries = max(0, arguments.retries)
    endpoint = Endpoint(arguments.endpoint, arguments.requests, retries, arguments.request_timeout)
    summary = RunSummary(plan.turns, as_kernelbench=policy.comparison == "allclose")
    common.check_writable(plan.out)
    try:
        with (
            terminal.result_printer(arguments.json) as print_result,
            batch_progress(len(plan.problems) * plan.samples) as (progress, advance),
            locked(plan.out, lambda: progress(f"waiting for another run to finish with {plan.out}")),
            BatchScheduler(arguments.device, arguments.ray, progress) as scheduler,
        ):
            verdicts = Verdicts(scheduler, plan.out, policy, options, arguments.author or plan.model)
            run = Run(
                plan,
                endpoint,
                verdicts,
                summary,
                lambda result: print_result(result, None) if arguments.json else None,
                lambda best: advance(best.status if best else "unfinished"),
            )
            asyncio.run(run.finish())
    except OSError as error:
        message = f"The run stopped: {error}. Fix that and run it again, which resumes it."
        raise EvaluationError("harness_error", Code.NOT_SAVED, message) from None
    stored = json.dumps(summary.as_dict(), indent=1).encode()
    common.write_output(plan.out / SUMMARY_FILE, stored, "--out")
    if isinstance(endpoint.stopped, UsageError):
        raise endpoint.stopped
    show_summary(terminal.console(stderr=arguments.json), summary.as_dict())
    for cause, count in summary.unfinished.most_common(_SHOWN_CAUSES):
        message = f"{counted(count, 'conversation')} didn't finish. {cause} Run this again to go on."
        terminal.console(stderr=True).print(terminal.plain(message, "yellow"))
    return common.NOT_JUDGED if summary.unfinished else common.exit_status(summary.best.statuses)


GENERATE = common.Command(_add_flags, _generate)
