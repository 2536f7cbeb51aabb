"""Which shapes a swapped solution is given."""

from hypothesis import given
from hypothesis import strategies as st

from harness.swap.coverage import KnownShapes


@given(*[st.integers(0, 3)] * 5)
def test_probed_axes_may_change_together_and_no_others(batch, queries, keys, width, doubled):
    probed = [[(0, 1), (1, 0)], [(0, 2), (1, 1)]]
    known = KnownShapes(probed, [((1, 5, 8), (5, 16))])
    assert known.allows(((batch, queries, width), (keys, doubled))) == (batch == 1 and queries == keys)


def test_each_case_is_known_even_if_nothing_was_probed():
    known = KnownShapes([], [((2, 3),), ((4, 5),)])
    assert [known.allows((each,)) for each in ((2, 3), (4, 5), (2, 5))] == [True, True, False]
