"""The key under which a batch stores a verdict. It must not change between versions, or nothing resumes."""

import dataclasses
from typing import Any

from harness.spec.job import Job
from harness.spec.sources import digest

# The fields that every key spells out, by class. Don't add to these. A newer field enters a key only when
# it differs from its default, so the keys of batches that don't use it stay as they were.
_ALWAYS_SPELLED = {
    "Policy": (
        "name hash precision timeout comparison trials checks require_custom_kernel build timing limits"
    ),
    "BuildPolicy": "path timeout",
    "TimingPolicy": "enabled mode warmup_seconds budget_seconds min_rounds max_rounds target_width",
    "Limits": "memory_fraction processes",
    "Options": "device case constants seed backward against_compile profile sanitize discreet",
}


def resume_key(job: Job) -> str:
    return digest(job.problem.hash, job.solution.hash, _spell(job.policy), _spell(job.options))


def _spell(value: Any) -> str:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return repr(value)
    name, default = type(value).__name__, type(value)()
    fields = _ALWAYS_SPELLED.get(name, "").split()
    fields += [
        key for key, item in vars(value).items() if key not in fields and item != getattr(default, key)
    ]
    return f"{name}({', '.join(f'{key}={_spell(getattr(value, key))}' for key in fields)})"
