"""`--watch`, as a real process."""

import contextlib
import shutil
import signal
import subprocess
import threading

import pytest
from conftest import BRIEF_YAML, DOUBLING, RUN, solution_source, stored_result

from harness.cli.watch import _notify_of_save
from harness.report.changes import History


@pytest.mark.slow
def test_each_save_is_judged_and_a_hang_gives_way_to_the_next(write, tmp_path):
    write("twice/model.py", DOUBLING)
    write("brief.yaml", f"{BRIEF_YAML}\ntimeout: 3600")
    write("factors.py", "FACTOR = 3")
    right = solution_source("return x * FACTOR", "from factors import FACTOR")
    write("mine.py", right)
    flags = [
        "--problem",
        "twice",
        "--solution",
        "mine.py",
        "--policy",
        "brief.yaml",
        "--device",
        "cpu",
        "--watch",
    ]
    process = subprocess.Popen([*RUN, *flags], cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    def round_after(name, text):
        if name:
            write(name, text)
        lines = []
        while not (line := process.stdout.readline()).startswith("Waiting for a save"):
            assert line, lines
            lines.append(line)
        return "".join(lines)

    with process, contextlib.ExitStack() as stack:
        stack.callback(process.kill)
        assert " incorrect " in round_after(None, None)
        assert "incorrect became pass.\nGone: value_mismatch." in round_after("factors.py", "FACTOR = 2")
        assert "error:" in round_after("twice/problem.yaml", "cases: [")
        assert " pass " in round_after("twice/problem.yaml", "")
        write("mine.py", solution_source("while True: pass"))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2)
        assert "pass became compile_error" in round_after("mine.py", "def broken(:")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("act", "is_save"),
    [
        (lambda folder: (folder / "draft").replace(folder / "model.py"), True),
        (lambda folder: (folder / "linked/real.py").write_text("new"), True),
        (lambda folder: (folder / "problem.yaml").touch(), True),
        (lambda folder: shutil.rmtree(folder / "linked"), True),
        (lambda folder: (folder / "model.py").read_text(), False),
        (lambda folder: (folder / ".model.py.swp").touch(), False),
        (lambda folder: (folder / "results").mkdir(), False),
    ],
)
def test_what_counts_as_a_save(write, tmp_path, act, is_save):
    write("draft", "new")
    (tmp_path / "link.py").symlink_to(write("linked/real.py", "old"))
    _notify_of_save({tmp_path, write("model.py", "old"), tmp_path / "link.py"}, saved := threading.Event())
    try:
        act(tmp_path)
        assert saved.wait(10 if is_save else 0.2) == is_save
    finally:
        saved.set()


def test_a_change_counts_only_beyond_the_intervals():
    history = History()
    results = [*(stored_result(speedup=each) for each in (2, 3, 2.95, 1)), stored_result(problem="other")]
    first, faster, alike, slower, other = map(history.describe, results)
    assert first == other == []
    assert [lines[0].rpartition("is ")[2] for lines in (faster, alike, slower)] == [
        "faster.",
        "within the noise.",
        "slower.",
    ]
    assert faster[1].startswith("Best so far: 3.00x")
    assert slower[1].endswith("(run 2 of 4).")
