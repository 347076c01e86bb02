"""Detect the cores, memory and GPUs that this process can use."""

import ctypes
import math
import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from jostle.worlds.inputs import InputError

SHARD_BYTES = 300 << 20  # the memory of an idle shard and its world process
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS = Path("/proc/self/cgroup")


def count_cores() -> int:
    """Return the number of usable cores, limited by CPU affinity and by any cgroup quota."""
    quotas = _read_cgroup_limits("cpu", "cpu.max") + _read_cgroup_limits(
        "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    )
    return min(
        [
            os.process_cpu_count() or 1,
            *(math.ceil(quota_us / period) for quota_us, period in quotas),
        ]
    )


def get_memory_bytes() -> int:
    """Return the total physical memory, or the cgroup's limit if that is lower."""
    quotas = _read_cgroup_limits("memory", "memory.max") + _read_cgroup_limits(
        "memory", "memory.limit_in_bytes"
    )
    return min([psutil.virtual_memory().total, *(quota for (quota,) in quotas)])


def check_memory(needed_bytes: float, subject: str, remedy: str) -> None:
    """Raise `InputError` if `needed_bytes` exceeds the total memory.

    Args:
        needed_bytes: The estimated requirement.
        subject: What needs the memory, for the message, such as "8 shards".
        remedy: How to need less, for the message, such as "lower shards".
    """
    if needed_bytes > (available_bytes := get_memory_bytes()):
        sizes = (
            f"about {needed_bytes / 2**30:,.0f} GiB, and there are {available_bytes / 2**30:.0f}"
        )
        raise InputError(f"{subject} would take {sizes}; {remedy}")


def _read_cgroup_limits(controller: str, *file_names: str) -> list[list[int]]:
    """Return the integers in `file_names`, for each enclosing cgroup that sets a limit there."""
    limits = []
    memberships = _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for directory in (
            _CGROUP_ROOT / controllers / ancestor for ancestor in (group, *group.parents)
        ):
            with suppress(OSError, ValueError):  # the file is absent, or contains "max"
                tokens = [
                    token for name in file_names for token in (directory / name).read_text().split()
                ]
                limits.append(list(map(int, tokens)))
    return [numbers for numbers in limits if numbers[0] > 0]


def select_device(requested: str) -> str:
    """Resolve a device name to "cpu" or "cuda:N".

    The index is always explicit, because torch's current device differs between threads.

    Args:
        requested: "cpu", "cuda", "cuda:N", or "auto" for the first working GPU or else the CPU.

    Raises:
        InputError: If the name is unknown, or the GPU is absent or unusable.
    """
    if requested == "cpu":
        return requested
    if not (name_match := re.fullmatch(r"auto|cuda(?::(\d+))?", requested)):
        raise InputError(f"unknown device {requested!r}; choose from: auto, cpu, cuda, cuda:N")
    device_count = _count_cuda_devices()
    if requested == "auto":
        return next(
            (
                f"cuda:{index}"
                for index in range(device_count)
                if not _find_device_error(f"cuda:{index}")
            ),
            "cpu",
        )
    if (device_index := int(name_match[1] or 0)) >= device_count:
        raise InputError(
            f"the device {requested!r} is absent: torch finds {device_count} CUDA devices"
        )
    if device_error := _find_device_error(f"cuda:{device_index}"):
        raise InputError(f"torch cannot use the device {requested!r}: {device_error}")
    return f"cuda:{device_index}"


def _count_cuda_devices() -> int:
    """Return the number of CUDA devices. Without a driver, this avoids the slow import of torch."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _find_device_error(device: str) -> str | None:
    """Run a small matrix product on `device`, and return the error message if it fails.

    torch also lists GPUs for which its build has no kernels.
    """
    import torch

    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except (AssertionError, RuntimeError) as error:
        return str(error).splitlines()[0]
    return None
