"""A batch from start to end."""

import contextlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

from harness.batch.dispatch import Dispatcher
from harness.batch.eval_results import write_eval_results
from harness.batch.ledger import Ledger
from harness.batch.local import Local
from harness.batch.plan import Plan
from harness.batch.summary import Summary
from harness.build.service import Progress
from harness.result import Result, Stop
from harness.storage import locked
from harness.userfile import UsageError


def run_batch(
    plan: Plan,
    out: Path,
    device: str,
    ray: str | None,
    progress: Progress,
    on_result: Callable[[Result], None],
) -> Summary:
    summary = Summary()

    def note(result: Result, resumed: bool) -> None:
        summary.add(result, resumed)
        on_result(result)

    if ray and not importlib.util.find_spec("ray"):
        raise UsageError("--ray needs Ray. Install this project's [ray] extra.")
    try:
        with locked(out, lambda: progress(f"waiting for another batch to finish with {out}")):
            if ray:
                from harness.batch.cluster import Cluster
            with contextlib.closing(
                Cluster(ray, device, progress) if ray else Local(device, progress)
            ) as nodes:
                Dispatcher(plan.finish).run(plan.tasks(Ledger(out), note), nodes.new_nodes)
            write_eval_results(plan.entries, out)
    except OSError as error:
        message = f"The batch stopped: {error}. Mend that and run it again, which resumes."
        raise Stop("harness_error", "not_saved", message) from None
    return summary
