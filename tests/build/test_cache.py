import os
import resource
import time

import pytest
from builds import Row, run_ours
from conftest import RIGHT, run

from harness.build import kit_archive
from harness.build.cache import BuildCache, Kit
from harness.build.protocol import BuildOutcome


def store(cache, key, library=b"x" * 1000):
    cache.store(key, BuildOutcome("slim"), library, time.time())


def test_the_least_recently_used_go_first(tmp_path):
    cache = BuildCache(tmp_path, 3000)
    for age, key in enumerate("ab"):
        store(cache, key)
        os.utime(tmp_path / key, (age, age))
    assert cache.load("a")
    store(cache, "c")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


def test_a_damaged_or_moved_entry_is_a_miss(tmp_path):
    cache = BuildCache(tmp_path, 10_000)
    store(cache, "a")
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes())
    os.truncate(tmp_path / "a", 500)
    assert (cache.load("a"), cache.load("b")) == (None, None)
    store(cache, "a", b"whole")
    assert cache.load("a")[1] == b"whole"


def test_a_write_that_fails_midway_leaves_nothing(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        store(BuildCache(tmp_path, 10_000), "a")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_kit_is_not_whole(tmp_path):
    kit = Kit(tmp_path)
    for file in (kit.glue, kit.index_path(False)):
        file.write_bytes(b"x" * 100)
    kit.seal()
    assert kit.is_whole()
    os.truncate(kit.glue, 50)
    assert not kit.is_whole()


@pytest.mark.slow
def test_a_kit_is_saved_and_restored_over_a_damaged_one(runtime, tmp_path):
    name = runtime.builds.kit(print).folder.name
    elsewhere = {**os.environ, "KERNEL_HARNESS_CACHE": str(tmp_path / "cache")}
    restored = Kit(tmp_path / "cache/kits" / name)
    assert run(tmp_path, "kit", "--restore", "absent.zip", "--save", "kit.zip").returncode == 0
    for _ in range(2):
        done = run(tmp_path, "kit", "--restore", "kit.zip", env=elsewhere)
        assert (done.returncode, "preparing" in done.stderr, restored.is_whole()) == (0, False, True)
        os.truncate(restored.glue, 1000)
    assert not kit_archive.restore(Kit(tmp_path / "kits/another"), tmp_path / "kit.zip")
    os.truncate(tmp_path / "kit.zip", 1000)
    done = run(tmp_path, "kit", "--restore", "kit.zip", env=elsewhere)
    assert (done.returncode, "Can't read a kit" in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_benchmark_of_builds_sees_the_harnesss_own(runtime, write):
    row = Row(write("solution.py", RIGHT), timed=False)
    run_ours(row, runtime)
    assert (row.builds, len(row.ours)) == (True, 1)
