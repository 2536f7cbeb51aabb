"""Everything that is known about the results and batches of version 0.1.0.

That version knew a policy by the hash of its file's text, and stored none of its values. So an old hash can
be updated only for a shipped policy, or beside a newer result that was judged under the same text.
"""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.results.paths import Roots
from harness.results.schema import Result
from harness.spec import catalog
from harness.spec.job import Job
from harness.spec.policy import Policy

# Remove a policy from here if it comes to mean something else.
_SHIPPED_HASHES = {
    "flashinfer": "89bcd43aa68bfa38cc022bfbfb1d24485b99a1b25732db3ba5ac105c0b5b3815",
    "gpucodeforces": "ba823b9d8a12b12486a271c081e66dbad17dc10f058fe7ce09f94b69a267262c",
    "gpumode": "9e75da503321cd6d578a548bbf942d23f548a207eede0154d71d584492d91e51",
    "kernelbench-com": "989bebf742ee7381bdbcfe54fa04cd4d39dfd4f0607638d8ab1e35a4f7a9a7de",
    "kernelbench": "c48c85e04e73bfdfc27b16cb645d7ec62562a8e2e50862e4d57943a6ca76c28f",
    "quick": "de6330203edc92204019fd3cad52e70d02569f69912824fb47a3a57ac3f2c666",
    "strict": "393bd68b72838343451da63974d007d1da9348485bf95fa3d78f315661f92663",
    "train": "4fbfa08bcb7b252419e343f31cbddf9a27b3247ce03f147805090894047043c7",
}
# The fields of a policy and of the options that a batch's key had even at their defaults.
_KEY_FIELDS = (
    "name hash precision timeout comparison trials checks require_custom_kernel build path timing enabled "
    "mode warmup_seconds budget_seconds min_rounds max_rounds target_width limits memory_fraction processes "
    "device case constants seed backward against_compile profile sanitize discreet"
)
_shipped = functools.cache(catalog.find_policy)


def old_policy_hashes(policy: Policy) -> list[str]:
    hashes = [policy.file_hash] if policy.file_hash else []
    if policy.name in _SHIPPED_HASHES and policy.hash == _shipped(policy.name).hash:
        hashes.append(_SHIPPED_HASHES[policy.name])
    return hashes


def update_policy_hashes(results: Sequence[Result]) -> None:
    """Give the old ones among the results the hash that their policy has now, where that is known."""
    current = {(each.name, each.file_hash): each.hash for result in results if (each := result.policy)}
    for result in results:
        if (old := result.policy) and not old.file_hash:
            shipped = _shipped(old.name).hash if _SHIPPED_HASHES.get(old.name) == old.hash else None
            if new := shipped or current.get((old.name, old.hash)):
                result.policy = dataclasses.replace(old, hash=new, file_hash=old.hash)


def old_spellings(job: Job) -> Iterator[tuple[str, str]]:
    """Yield each way in which a batch's key may have spelled the job's policy and options."""
    for old_hash in old_policy_hashes(job.policy):
        # The hash alone stood for `autotune`, and there were no probes.
        policy = dataclasses.replace(
            job.policy, hash=old_hash, file_hash=None, autotune=Policy.autotune, probes=Policy.probes
        )
        yield _spell(policy), _spell(job.options)


def _spell(value: Any) -> str:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return repr(value)
    always, defaults = _KEY_FIELDS.split(), vars(type(value)())
    fields = (
        f"{key}={_spell(item)}" for key, item in vars(value).items() if key in always or item != defaults[key]
    )
    return f"{type(value).__name__}({', '.join(fields)})"


def has_same_data(result: Result, data_hash: str, has_newer_file: bool) -> bool:
    """An old result has no `data_hash`, so the files' times decide."""
    return result.data_hash == data_hash if result.data_hash else not has_newer_file


def roots_of_absolute_paths(result: Result) -> Roots | None:
    """Guess the projects of an old result, whose paths are absolute."""
    paths = [each.path for each in (result.solution, result.problem) if each and each.path]
    layout = "problems", "solutions"
    roots = [
        next((each.parent for each in path.parents[:4] if each.name in layout), path.parent.parent)
        for path in map(Path, filter(os.path.isabs, paths))
    ]
    return Roots(roots) if roots else None
