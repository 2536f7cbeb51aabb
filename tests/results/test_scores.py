"""Noise earns neither reward nor rank."""

import dataclasses

from conftest import stored_result
from hypothesis import given
from hypothesis import strategies as st

from harness.batch.summary import Summary
from harness.leaderboard.boards import boards_from
from harness.report.replies import reply_to
from harness.results.scores import reward
from harness.timing import noise


def noisy():
    result = stored_result("lucky", speedup=37.75)
    result.timing.interval = 1.3, 126.19
    result.timing.solution.samples_ms = [0.008, 0.03, 0.77]
    result.solution = dataclasses.replace(result.solution, name="lucky")
    return result


def test_a_noisy_timing_stands_at_the_low_end_of_its_interval():
    results, summary = [noisy(), stored_result("steady", speedup=1.5)], Summary(ranks=True)
    for result in results:
        summary.add(result)
    assert [(each["name"], each["reward"]) for each in summary.as_dict()["ranking"]] == [
        ("p", 2.5),
        ("lucky", 2.3),
    ]
    assert summary.as_dict()["fast_p"]["2"] == 0
    (board,) = boards_from(results)
    for rows in (board.standings, board.tables[0].entries):
        assert [(each.author, each.rank) for each in rows] == [("steady", 1), ("lucky", 2)]
    assert noise.cause(results[0].timing, 0)


@given(st.floats(0.01, 100), st.floats(0, 50), st.floats(0, 50))
def test_a_wide_interval_never_earns_more_than_a_narrow_one(speedup, one, other):
    narrow, wide = (stored_result(speedup=speedup, width=width) for width in sorted((one, other)))
    # Within a narrow tie, the reward is that of exactly 1.
    assert reward(wide) <= reward(narrow) or reward(narrow) == 2 or reward(wide) == 2
    assert reward(wide) - 1 <= max(1.4 * wide.timing.interval[0], wide.timing.verdict == "tie")


def test_an_agent_is_told_when_nothing_was_timed():
    untimed, emulated = (stored_result(timing=None, device={"type": kind}) for kind in ("cuda", "emulated"))
    assert reply_to(untimed)["text"] == "Correct."
    assert "Nothing was timed" in reply_to(untimed, wants_time=True)["text"]
    assert "emulated GPU, so nothing was timed" in reply_to(emulated)["text"]
