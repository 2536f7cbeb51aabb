"""The key under which a batch stores a verdict. Defaults are left out, so a new setting changes no key."""

from harness.batch.store import ResultStore
from harness.results import migrations
from harness.spec.environment import mentioned, passed_variables
from harness.spec.job import Job
from harness.spec.sources import digest, without_defaults


def resume_key(job: Job, store: ResultStore) -> str:
    # The same text means something else under other variables, or where it finds other files beside it.
    variables, items = passed_variables(job.policy), (job.problem, job.solution)
    texts = [text for item in items for text in item.files.values()]
    named = [name for entry in job.policy.environment if (name := entry.partition("=")[0]) in variables]
    values = [f"{name}={variables[name]}" for name in sorted({*named, *mentioned(variables, texts)})]
    places = [str(item.path) for item in items if item.import_paths and "__file__" in item.source]

    def key(*settings: str) -> str:
        return digest(job.problem.hash, job.solution.hash, *settings, *values, *places)

    # A verdict that has a file keeps its key, so that judging it again replaces that file.
    old_keys = (key(*settings) for settings in migrations.old_spellings(job))
    changed = without_defaults(job.policy, "file_hash"), without_defaults(job.options)
    return next(filter(store.has_key, old_keys), key(*(repr(sorted(each.items())) for each in changed)))
