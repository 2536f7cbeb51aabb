"""The processor that a judgement runs on."""

import ctypes
import functools
import os
import platform
import re
import uuid
from dataclasses import dataclass
from pathlib import Path

from harness.cuda import driver
from harness.result import Stop
from harness.userfile import unknown

_L2_BYTES, _MAJOR, _MINOR = 38, 75, 76


@dataclass(frozen=True)
class Device:
    type: str
    name: str
    cache_bytes: int
    index: int | None = None
    uuid: str | None = None
    capability: str | None = None
    cores: int | None = None

    @property
    def is_cuda(self) -> bool:
        return self.type == "cuda"

    def __str__(self) -> str:
        return f"cuda:{self.index}" if self.is_cuda else "cpu"


@functools.cache
def cpu() -> Device:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    cache = max((int(size.read_text().strip().rstrip("K")) << 10 for size in sizes), default=32 << 20)
    return Device("cpu", model[1] if model else platform.machine(), cache, cores=len(os.sched_getaffinity(0)))


@functools.cache
def gpus() -> tuple[Device, ...]:
    try:
        driver.call("cuInit", 0)
        return tuple(_gpu(index) for index in range(driver.query(ctypes.c_int, "cuDeviceGetCount")))
    except (OSError, driver.DriverError):
        return ()


def _gpu(index: int) -> Device:
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    driver.call("cuDeviceGetName", name, len(name), index)
    driver.call("cuDeviceGetUuid_v2", identity, index)
    cache, major, minor = (
        driver.query(ctypes.c_int, "cuDeviceGetAttribute", key, index) for key in (_L2_BYTES, _MAJOR, _MINOR)
    )
    label = f"GPU-{uuid.UUID(bytes=identity.raw)}"
    return Device("cuda", name.value.decode(), cache, index, label, f"{major}.{minor}")


def memory_bytes(gpu: Device) -> int:
    return int(driver.query(ctypes.c_size_t, "cuDeviceTotalMem_v2", gpu.index))


def check_name(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise unknown("device", name, ("auto", "cpu", "cuda", "cuda:0"))
    return name


def choose(name: str, prefer_cpu: bool = False) -> Device:
    if check_name(name) == "cpu" or (name == "auto" and (prefer_cpu or not gpus())):
        return cpu()
    index = int(name.partition(":")[2] or 0)
    if index >= len(gpus()):
        raise Stop(
            "not_run", "no_gpu", f"{name} was asked for, and this machine has {len(gpus())} usable GPUs."
        )
    return gpus()[index]


def every(name: str) -> list[str]:
    """The devices that a name stands for where all are to be used."""
    chosen = choose(name)
    return [str(gpu) for gpu in gpus()] if chosen.is_cuda and ":" not in name else [str(chosen)]
