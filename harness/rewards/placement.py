"""Keeps the judge off the trainer's GPUs, where it would disturb the training and mistime the kernels."""

import functools
import logging
import os

from harness import targets
from harness.errors import JudgeUnavailableError

_log = logging.getLogger("harness.rewards")
# These leave the choice of GPUs to the harness.
ANY_GPU = ("auto", "cuda")


@functools.cache
def free_device(device: str) -> str:
    """Narrow a device's name to the GPUs that nobody uses. The first answer is kept."""
    # torchrun and accelerate give each process of this machine the GPU of its number.
    trainers = int(os.environ.get("LOCAL_WORLD_SIZE", 0))
    gpus = targets.gpus() if device.partition(":")[0] in ANY_GPU else ()
    free = [str(gpu.index) for gpu in gpus[trainers:] if not gpu.is_in_use()]
    if not gpus or device not in ANY_GPU:
        if gpus and not set(device.partition(":")[2].split(",")) <= set(free):
            _log.warning("The judge shares %s with other work, which can disturb its timings.", device)
        return device
    if not free:
        raise JudgeUnavailableError(
            "Every visible GPU is in use. Leave one to the judge, for example by starting fewer training"
            " processes. To judge on a GPU of the trainer's anyway, name it as the device, such as cuda:0."
        )
    return f"cuda:{','.join(free)}"
