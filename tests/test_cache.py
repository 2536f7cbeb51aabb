import os
import resource
import time

from harness.build.cache import Cache
from harness.build.request import Outcome


def stored(cache, key, library=b"x" * 1000):
    cache.store(key, Outcome("slim"), library, time.time())


def test_the_least_recently_used_go_first(tmp_path):
    cache = Cache(tmp_path, 3000)
    for age, key in enumerate("ab"):
        stored(cache, key)
        os.utime(tmp_path / key, (age, age))
    assert cache.load("a")
    stored(cache, "c")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


def test_a_damaged_or_moved_entry_is_a_miss(tmp_path):
    cache = Cache(tmp_path, 10_000)
    stored(cache, "a")
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes())
    os.truncate(tmp_path / "a", 500)
    assert (cache.load("a"), cache.load("b")) == (None, None)
    stored(cache, "a", b"whole")
    assert cache.load("a")[1] == b"whole"


def test_a_write_that_fails_midway_leaves_nothing(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        stored(Cache(tmp_path, 10_000), "a")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert list(tmp_path.iterdir()) == []
