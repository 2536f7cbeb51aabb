"""Which loads are part of an atomic."""

import pytest

from harness.emulator.polling import Listeners
from harness.emulator.ptx import Instruction


@pytest.mark.parametrize(
    ("mask", "operation", "listens"), [("-4", "cas", True), ("255", "cas", False), ("-4", "add", False)]
)
def test_only_the_first_load_of_a_word_that_is_swapped_for_a_half_listens(mask, operation, listens):
    load = Instruction("ld", ("global", "b32"), ("%r1", "[%rd2]"))
    code = [
        Instruction("and", ("b64",), ("%rd2", "%rd1", mask)),
        load,
        Instruction("atom", ("global", operation, "b32"), ("%r3", "[%rd2]", "%r1", "%r2")),
    ]
    assert Listeners(code).marked(load).listens == listens
