"""Makes one build for `builds.py`, through the cache. It answers with a library or an error."""

import dataclasses
import io
import os
import pickle
import re
import shlex
import sys
from collections.abc import Mapping

from harness.build.cache import kit_for
from harness.build.protocol import BuildRequest
from harness.clients.runtime import Runtime
from harness.emulator.protocol import DeviceCode
from harness.process.paths import is_users_path
from harness.results.schema import EvaluationError
from harness.spec.policy import BuildPolicy, Policy

# A large library's build can take hours.
_POLICY = Policy(build=BuildPolicy(timeout=24 * 3600))


def _say(activity: str) -> None:
    print(f"emulator: {activity}", file=sys.stderr, flush=True)


def _build(request: BuildRequest, origins: Mapping[str, str]) -> bytes | str:
    with Runtime(hide_gpus=True) as runtime:
        # A slim build needs the kit's library wherever it is installed.
        search = f"-Wl,-rpath,{kit_for(runtime.toolchain).folder}"
        request = dataclasses.replace(request, ldflags=[*request.ldflags, shlex.quote(search)])
        try:
            built = runtime.builds.build(request, _POLICY, _say)
        except EvaluationError as error:
            return str(error)
    if built.outcome.exception:
        mirrored = "|".join(map(re.escape, sorted(origins, key=len, reverse=True)))
        return re.sub(mirrored, lambda found: origins[found[0]], built.outcome.exception[1])
    code = DeviceCode.of(stream := io.BytesIO(built.library))
    # The builder reads a large set of headers where they lie.
    headers = {
        os.path.relpath(each, code.folder): each for each in built.outcome.dependencies if is_users_path(each)
    }
    return dataclasses.replace(code, files={**origins, **headers}).appended_to(built.library[: stream.tell()])


if __name__ == "__main__":
    pickle.dump(_build(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
