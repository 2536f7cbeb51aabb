"""The reference's first calls, which load its libraries and show that it can run and what it does."""

import importlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from harness.errors import listed
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.spec.problem import Problem
from harness.trials.reference import MAIN, Reference
from harness.worker.call import Call, CopyOptions, Output, Work, input_path
from harness.worker.protocol import RollBack
from harness.worker.tensors import Inputs

# A container that holds anything is taken apart, so these are reported only when they are empty.
_EMPTY_CONTAINERS = ("list", "tuple", "dict", "OrderedDict", "Size")


def warm_up(reference: Reference, call: Call, inputs: Inputs) -> None:
    """Call the reference once, and undo that."""
    with ThreadPoolExecutor(1) as importer:
        # A set's check runs in this process, where it would import these only after the build.
        importer.map(importlib.import_module, reference.criteria.check_imports)
        outputs = reference.run(call, inputs).outputs.values()
    _require_comparable(reference.problem, outputs, inputs)
    reference.client.worker.ask(RollBack(MAIN))


def record_work(reference: Reference) -> None:
    def record() -> Work:
        call, options = Call(MAIN, reference.training), CopyOptions(records_work=True)
        result = reference.run_copy(call, reference.inputs.draw(0), options)
        return result.report.work if result else Work()

    reference.work = reference.cached("work", Work, record)


def _require_comparable(problem: Problem, outputs: Collection[Output], inputs: Inputs) -> None:
    if not any(output.placement or output.value is not None for output in outputs):
        message = "The reference returns no tensor and no number, so there is nothing to compare."
        raise EvaluationError("problem_error", Code.NO_OUTPUT, message)
    known = [*(output.path for output in outputs), *map(input_path, range(len(inputs.tensors)))]
    for path in (*problem.outputs, *map(input_path, problem.inputs)):
        if path not in known:
            message = f"problem.yaml has settings for {path!r:.100}, and there is only {listed(known)}."
            raise EvaluationError("problem_error", Code.NO_OUTPUT, message)
    for output in outputs:
        if output.other_type and output.other_type not in _EMPTY_CONTAINERS:
            message = (
                f"The reference's {output.path} is a {output.other_type[:100]}, which can't be compared."
                " Return tensors, arrays, numbers or strings, alone or in lists, dicts or dataclasses."
            )
            raise EvaluationError("problem_error", Code.NO_OUTPUT, message)
