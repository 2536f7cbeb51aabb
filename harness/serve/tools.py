"""The tools."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from harness import catalog
from harness.evaluator import Evaluator, ProblemLike
from harness.problem import Problem, load_problem
from harness.result import strict
from harness.serve.replies import Reply, reply_to
from harness.solution import solution_from_text
from harness.userfile import UsageError, unknown

_ARGUMENTS = {
    "kernel_code": "The whole Python file. It defines ModelNew, with the arguments of the problem's Model.",
    "problem": "A name from list_problems. Leave it out where the host has chosen the problem.",
}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: tuple[str, ...]

    @property
    def schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {
                name: {"type": "string", "description": _ARGUMENTS[name]} for name in self.arguments
            },
            "required": [name for name in self.arguments if name != "problem"],
            "additionalProperties": False,
        }


_WITH_CODE = ("kernel_code", "problem")
TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "compile_kernel",
            "Compiles a solution without running it. Gives errors by line, or each kernel's registers and"
            " spills.",
            _WITH_CODE,
        ),
        Tool(
            "run_correctness",
            "Checks a solution against the reference, and says where and by how much it is wrong.",
            _WITH_CODE,
        ),
        Tool(
            "run_benchmark",
            "Checks a solution, and if it is right, times it against the reference.",
            _WITH_CODE,
        ),
        Tool(
            "profile_kernel",
            "Checks and times a solution, lists both sides' kernels, and says what bounds it.",
            _WITH_CODE,
        ),
        Tool("list_problems", "Lists the problems that can be solved.", ()),
        Tool(
            "get_problem",
            "Gives a problem's reference source and the cases that it is checked on.",
            ("problem",),
        ),
    )
}


class Toolbox:
    """The policy is the evaluator's. Where the host names a problem, an agent can use no other."""

    def __init__(self, evaluator: Evaluator, problem: ProblemLike | None = None) -> None:
        self._evaluator = evaluator
        self._fixed = None if problem is None else evaluator.find_problem(problem)
        self._known = {} if self._fixed else catalog.problem_paths(evaluator.problems)

    def call(self, name: str, arguments: object) -> Reply:
        """Never raises for what an agent sends: that gets the status `bad_request`."""
        try:
            if name not in TOOLS:
                raise unknown("tool", name, TOOLS)
            method: Callable[..., Reply] = getattr(self, f"_{name}")
            return method(**_checked(TOOLS[name], arguments))
        except UsageError as error:
            return {"status": "bad_request", "text": str(error)[:2000]}

    def _problem(self, name: str | None) -> Problem:
        """By name only: a path would let an agent read any file, or run it uncontained."""
        if self._fixed:
            if name not in (None, self._fixed.name):
                raise UsageError(
                    f"The host has chosen the problem {self._fixed.name!r}. Leave `problem` out."
                )
            return self._fixed
        if name is None:
            raise UsageError(
                "No problem is chosen. Pass `problem`, a name from list_problems, or have the host pass"
                " --problem."
            )
        if path := catalog.with_aliases(self._known).get(name):
            return load_problem(path)
        raise unknown("problem", name[:100], self._known)

    def _judged(self, code: str, problem: str | None, **options: Any) -> Reply:
        return reply_to(
            self._evaluator.evaluate(
                self._problem(problem), solution_from_text(code), discreet=True, **options
            )
        )

    def _compile_kernel(self, kernel_code: str, problem: str | None = None) -> Reply:
        task = self._problem(problem) if problem or self._fixed else None
        return reply_to(self._evaluator.compile(solution_from_text(kernel_code), task))

    def _run_correctness(self, kernel_code: str, problem: str | None = None) -> Reply:
        return self._judged(kernel_code, problem, timed=False)

    def _run_benchmark(self, kernel_code: str, problem: str | None = None) -> Reply:
        return self._judged(kernel_code, problem)

    def _profile_kernel(self, kernel_code: str, problem: str | None = None) -> Reply:
        return self._judged(kernel_code, problem, profile=True)

    def _list_problems(self) -> Reply:
        names = [self._fixed.name] if self._fixed else list(self._known)
        return {"status": "ok", "text": ", ".join(names), "problems": names}

    def _get_problem(self, problem: str | None = None) -> Reply:
        task = self._problem(problem)
        cases = {name: dict(values) for name, values in task.cases.items() if values}
        lines = [
            f"{task.name}: {task.description}".removesuffix(": "),
            f"Write ModelNew, which does what Model does, in {self._evaluator.policy.precision}.",
            *["Its gradients are checked too."] * task.backward,
            *[f"It is also checked with these constants changed: {cases}"] * bool(cases),
        ]
        text = "\n".join([*lines, "", task.source])
        return {
            "status": "ok",
            "text": text,
            "name": task.name,
            "source": task.source,
            "cases": strict(cases),
        }


def _checked(tool: Tool, arguments: object) -> dict[str, str]:
    if not isinstance(arguments, Mapping):
        raise UsageError(f"The arguments of {tool.name} must be a JSON object.")
    given = {key: value for key, value in arguments.items() if value is not None}
    for key, value in given.items():
        if key not in tool.arguments:
            raise unknown(f"argument of {tool.name}", str(key)[:100], tool.arguments)
        if not isinstance(value, str):
            raise UsageError(f"`{key}` must be a string.")
    for key in tool.schema["required"]:
        if key not in given:
            raise UsageError(f"{tool.name} needs `{key}`. {_ARGUMENTS[key]}")
    return given
