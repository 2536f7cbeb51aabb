"""What the model is told: the problem, and then the judge's feedback."""

from pathlib import Path

import jinja2
from jinja2.meta import find_undeclared_variables
from jinja2.sandbox import SandboxedEnvironment

from harness.errors import UsageError, unknown_name
from harness.report.replies import reply_to, statement_of
from harness.results.schema import Result
from harness.results.scores import reward
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.spec.sources import digest, read_text

DEFAULT_TEMPLATE = Path(__file__).with_name("prompt.jinja")
_OF_PROBLEM, _OF_RUN = {"statement", "source", "name"}, {"precision", "device", "language"}


class Prompt:
    def __init__(self, path: Path, policy: Policy, device: str, language: str) -> None:
        self._path, self._precision = path, policy.precision
        self._values = {"precision": policy.precision, "device": device, "language": language}
        environment, text = SandboxedEnvironment(undefined=jinja2.StrictUndefined), read_text(path)
        # A run may be resumed on another GPU.
        self.hash = digest(text, policy.precision, language)
        try:
            used = find_undeclared_variables(environment.parse(text))
            self._template = environment.from_string(text)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"{path}:{error.lineno} is not a valid Jinja template: {error.message}. Put code with braces"
                " between {% raw %} and {% endraw %}."
            ) from None
        for name in sorted(used - _OF_PROBLEM - _OF_RUN):
            raise UsageError(f"{path}: {unknown_name('variable', name, _OF_PROBLEM | _OF_RUN)}")
        if not used & _OF_PROBLEM:
            raise UsageError(f"{path} never shows the problem. Put {{{{ statement }}}} in it.")

    def first(self, problem: Problem) -> str:
        own = {"name": problem.name, "source": problem.source}
        try:
            return self._template.render(self._values | own, statement=statement_of(problem, self._precision))
        except (jinja2.TemplateError, TypeError, ArithmeticError) as error:
            raise UsageError(f"{self._path} can't be filled in: {error}. Mend the template.") from None


def feedback(result: Result) -> str | None:
    """Return the next turn's message, or None if the judge has nothing more to ask for."""
    if result.status != "pass":
        request = "Mend it."
    elif reward(result) == 0:
        request = "Do the work in kernels of your own."
    elif result.timing:
        request = "Make it faster."
    else:
        return None
    return (
        f"The judge's verdict is {result.status}.\n{reply_to(result)['text']}\n\n"
        f"{request} Reply with the whole solution in one Python code block."
    )
