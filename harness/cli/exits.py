"""Exit statuses."""

from collections.abc import Collection

from harness.result import SOLUTION_FAILURES

OK, SOLUTION_FAILED, BAD_USAGE, NOT_JUDGED = range(4)


def for_statuses(statuses: Collection[str]) -> int:
    if any(status in SOLUTION_FAILURES for status in statuses):
        return SOLUTION_FAILED
    if "problem_error" in statuses:
        return BAD_USAGE
    if "harness_error" in statuses or not {"pass", "compiled"} & set(statuses):
        return NOT_JUDGED
    return OK
