"""Decides which failures of a run without a GPU would happen on one too, so that no judge need run it."""

from harness.clients.worker import WorkerError
from harness.results.codes import Code
from harness.results.schema import Result
from harness.spec.job import CompileJob
from harness.spec.solution import imported_names

# Through any other module, a solution could notice that there is no GPU, and go another way.
_SAME_EVERYWHERE = {"torch", "triton", "numpy", "math", "typing", "functools", "__future__"}


def is_settled(compiled: Result) -> bool:
    return compiled.status in ("compile_error", "runtime_error") and compiled.build.path == "triton"


def fails_anywhere(error: WorkerError, job: CompileJob) -> bool:
    """Return whether this is a slip in the solution's Python.

    A solution's own checks may raise only because the tensors are stand-ins, so those don't count.
    """
    code, file = error.finding.code, error.finding.file
    is_own = file == str(job.solution.path) and not (job.problem and job.problem.path == job.solution.path)
    is_slip = (
        error.exception == "NameError"
        or (error.exception == "TypeError" and code == Code.IMPORT_FAILED)
        or (error.exception in ("TypeError", "ValueError") and "/triton/runtime/" in error.raised_in)
    )
    is_certain = code == Code.MISSING_MODEL or (error.status == "runtime_error" and is_own and is_slip)
    return is_certain and _SAME_EVERYWHERE.issuperset(imported_names(job.solution.source))
