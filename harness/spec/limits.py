"""The calls that a problem rules out, so that no probe makes them."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool

from harness.spec.policy import Count
from harness.spec.sources import SECTION

ProbeKind = Literal[
    "size", "empty", "many", "huge", "layout", "alignment", "sequence", "values", "stream", "operator"
]
# A constant's name or, where no constant gives the sizes, a length that the inputs have.
_SizeName = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


@dataclass(frozen=True)
class CallLimits:
    fixed: tuple[_SizeName, ...] = ()
    multiple_of: Annotated[dict[_SizeName, Count], SECTION] = field(default_factory=dict)
    at_most: Annotated[dict[_SizeName, Count], SECTION] = field(default_factory=dict)
    contiguous: StrictBool = False
    reuses_output: StrictBool = False
    # The positions of the inputs that a solution may overwrite.
    overwrites: tuple[Annotated[int, Field(strict=True, ge=0)], ...] = ()
    skip: tuple[ProbeKind, ...] = ()

    @property
    def size_names(self) -> set[str]:
        return {*self.fixed, *self.multiple_of, *self.at_most}
