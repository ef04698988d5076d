"""What this process may use of the machine. A container's limits count."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterator
from functools import cache

CGROUP_ROOT = "/sys/fs/cgroup"
MAX_OPEN = 4096
OWN_CGROUPS = "/proc/self/cgroup"


def usable_cores() -> int:
    return min([len(os.sched_getaffinity(0)), *_cpu_quotas()])


@cache
def usable_memory() -> int:
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for limit, *_ in limits)])


def descriptor_budget() -> int:
    """For the files that Python keeps open. The native gatherers together may keep as many again."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_OPEN if limit == resource.RLIM_INFINITY else min(MAX_OPEN, max(4, limit // 8))


@cache
def _cpu_quotas() -> list[int]:
    """In cores, rounded up. A cgroup of version 1 has the quota and its period in two files."""
    quotas = [*_numbers("", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [max(1, -(-quota // period)) for quota, period in quotas]


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """What these files hold, in this process's cgroup and in each above it that sets a limit."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = os.path.join(CGROUP_ROOT, controller, *parts[1 : depth + 1])
            words = " ".join(_read(f"{folder}/{name}") for name in names).split()
            if words and all(map(str.isdigit, words)):
                yield list(map(int, words))


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
