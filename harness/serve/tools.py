"""The tools that an agent can call, and their arguments."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from harness.errors import UsageError, unknown_name
from harness.evaluator import Evaluator, ProblemLike
from harness.report.replies import Reply, reply_to, statement_of
from harness.results.schema import to_json_value
from harness.spec import catalog
from harness.spec.formats import load_problem
from harness.spec.job import Progress, no_progress
from harness.spec.problem import Problem
from harness.spec.solution import solution_from_text
from harness.spec.sources import type_adapter, validate

Arguments = TypeVar("Arguments")

_KERNEL_CODE = "The whole Python file. It defines ModelNew, with the arguments of the problem's Model."
_PROBLEM = "A name from list_problems. Leave it out if the host has chosen the problem."
# An empty string stands for a name that was left out.
_ProblemName = Annotated[str, Field(description=_PROBLEM)]


@dataclass(frozen=True)
class NoArguments:
    pass


@dataclass(frozen=True)
class ProblemArguments:
    problem: _ProblemName = ""


@dataclass(frozen=True)
class KernelArguments:
    kernel_code: Annotated[str, Field(description=_KERNEL_CODE)]
    problem: _ProblemName = ""


class Toolbox:
    """Answers tool calls under the evaluator's policy. If the host names a problem, no other can be used."""

    def __init__(self, evaluator: Evaluator, problem: ProblemLike | None = None) -> None:
        self._evaluator = evaluator
        self._fixed = None if problem is None else evaluator.find_problem(problem)
        self._known = {} if self._fixed else catalog.problem_paths(evaluator.problems)

    def call(self, name: str, arguments: object, progress: Progress = no_progress) -> Reply:
        """Call a tool. Whatever is wrong with the call gets the status `bad_request`, and never raises."""
        try:
            if name not in TOOLS:
                raise unknown_name("tool", name, TOOLS)
            return TOOLS[name].run(self, TOOLS[name].parse(arguments), progress)
        except UsageError as error:
            return {"status": "bad_request", "text": str(error)[:2000]}

    def _problem(self, name: str) -> Problem:
        """Find a problem by name only. A path would let an agent read any file, or run it uncontained."""
        if self._fixed:
            if name not in ("", self._fixed.name):
                raise UsageError(
                    f"The host has chosen the problem {self._fixed.name!r}. Leave `problem` out."
                )
            return self._fixed
        if not name:
            raise UsageError(
                "No problem is chosen. Pass `problem`, a name from list_problems, or have the host pass"
                " --problem."
            )
        if path := catalog.with_aliases(self._known).get(name):
            return load_problem(path)
        raise unknown_name("problem", name[:100], self._known)

    def _evaluate(
        self, arguments: KernelArguments, progress: Progress, timed: bool = True, profile: bool = False
    ) -> Reply:
        problem, solution = self._problem(arguments.problem), solution_from_text(arguments.kernel_code)
        return reply_to(
            self._evaluator.evaluate(
                problem, solution, timed=timed, profile=profile, discreet=True, progress=progress
            ),
            wants_time=timed,
        )

    def _compile(self, arguments: KernelArguments, progress: Progress) -> Reply:
        problem = self._problem(arguments.problem) if arguments.problem or self._fixed else None
        return reply_to(
            self._evaluator.compile(solution_from_text(arguments.kernel_code), problem, progress=progress)
        )

    def _list_problems(self, arguments: NoArguments, progress: Progress) -> Reply:
        names = [self._fixed.name] if self._fixed else list(self._known)
        return {"status": "ok", "text": ", ".join(names), "problems": names}

    def _get_problem(self, arguments: ProblemArguments, progress: Progress) -> Reply:
        problem = self._problem(arguments.problem)
        return {
            "status": "ok",
            "text": statement_of(problem, self._evaluator.policy.precision),
            "name": problem.name,
            "source": problem.source,
            "cases": to_json_value({name: dict(each) for name, each in problem.cases.items() if each}),
        }


@dataclass(frozen=True)
class Tool(Generic[Arguments]):
    name: str
    description: str
    argument_type: type[Arguments]
    run: Callable[[Toolbox, Arguments, Progress], Reply]

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(self.schema["properties"])

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments."""
        schema = type_adapter(self.argument_type).json_schema()
        properties = {
            name: {"type": each["type"], "description": each["description"]}
            for name, each in schema["properties"].items()
        }
        return {
            "type": "object",
            "properties": properties,
            "required": schema.get("required", []),
            "additionalProperties": False,
        }

    def parse(self, arguments: object) -> Arguments:
        if not isinstance(arguments, Mapping):
            raise UsageError(f"The arguments of {self.name} must be a JSON object.")
        # Some clients send null for an argument that they leave out.
        given = {key: value for key, value in arguments.items() if value is not None}
        return validate(self.argument_type, given, "argument", subject=self.name)


_TOOLS: tuple[Tool[Any], ...] = (
    Tool(
        "compile_kernel",
        "Compiles a solution without running it. Gives errors by line, or each kernel's registers and"
        " spills.",
        KernelArguments,
        Toolbox._compile,
    ),
    Tool(
        "run_correctness",
        "Checks a solution against the reference, and says where and by how much it is wrong.",
        KernelArguments,
        functools.partial(Toolbox._evaluate, timed=False),
    ),
    Tool(
        "run_benchmark",
        "Checks a solution, and if it is right, times it against the reference.",
        KernelArguments,
        Toolbox._evaluate,
    ),
    Tool(
        "profile_kernel",
        "Checks and times a solution, lists both sides' kernels, and says what bounds it.",
        KernelArguments,
        functools.partial(Toolbox._evaluate, profile=True),
    ),
    Tool("list_problems", "Lists the problems that can be solved.", NoArguments, Toolbox._list_problems),
    Tool(
        "get_problem",
        "Gives a problem's reference source and the cases that it is checked on.",
        ProblemArguments,
        Toolbox._get_problem,
    ),
)
TOOLS = {tool.name: tool for tool in _TOOLS}
