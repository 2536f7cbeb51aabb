"""What a worker asks to have built, and what comes of it."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from harness.build.diagnostics import CompilerError
from harness.build.toolchain import COMPILER_VARIABLES
from harness.result import KernelResources

Way = Literal["slim", "stock"]


@dataclass(frozen=True)
class Request:
    name: str
    # The text of each source and of the user's headers that they include, by relative path.
    files: dict[str, str]
    sources: list[str]
    # Relative ones are folders among `files`.
    include_paths: list[str]
    cflags: list[str]
    cuda_cflags: list[str]
    ldflags: list[str]
    with_cuda: bool
    # The compiler variables that the solution changed; None for one that it removed.
    environment: dict[str, str | None]

    def canonical(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def checked(cls, data: Any) -> "Request":
        """Raises ValueError or TypeError: a worker runs untrusted code and may send anything."""
        request = cls(**data)
        lists = (request.sources, request.include_paths, request.cflags, request.cuda_cflags, request.ldflags)
        texts = [request.name, *dict(request.files).values(), *(item for items in lists for item in items)]
        texts += [value for value in dict(request.environment).values() if value is not None]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("names, sources and flags must be strings")
        if any(os.path.isabs(path) or ".." in path.split("/") for path in request.files):
            raise ValueError("a source lies outside the build's folder")
        if set(request.sources) - set(request.files) or set(request.environment) - set(COMPILER_VARIABLES):
            raise ValueError("the request names a source or a variable that it may not")
        return request


@dataclass
class Outcome:
    path: Way
    # Why the real headers were needed.
    reason: str | None = None
    errors: list[CompilerError] = field(default_factory=list)
    kernels: list[KernelResources] = field(default_factory=list)
    # What torch would have raised, by type name and text.
    exception: tuple[str, str] | None = None
    # Set where the machine failed the build, not the source.
    environment_failure: str | None = None
    # Files that the build read, beyond the request and the toolchain.
    dependencies: list[str] = field(default_factory=list)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Outcome":
        errors = [CompilerError(**error) for error in data["errors"]]
        kernels = [KernelResources(**kernel) for kernel in data["kernels"]]
        return cls(**{**data, "errors": errors, "kernels": kernels})
