"""Reads the events of torch's profiler."""

from typing import Any

from harness.results.schema import Launch


def events_of(profile: Any) -> list[Any]:
    return list(profile.kineto_results.events()) if profile.kineto_results else []


def launch_of(event: Any, origin_ns: int, stream: int = 0) -> Launch:
    start_ns, duration_ns = max(0, event.start_ns() - origin_ns), max(0, event.duration_ns())
    return Launch(event.name(), start_ns / 1e6, duration_ns / 1e6, stream)
