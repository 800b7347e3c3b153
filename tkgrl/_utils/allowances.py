"""What Linux's control groups allow this process, as set by a container or a cluster's scheduler."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def allowed_bytes() -> float:
    """Of memory. Infinite if there is no limit."""
    limits = [math.inf]
    for group in _own_groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):  # In versions 2 and 1.
            with suppress(OSError, ValueError):  # There is none, or it says `max`.
                limits.append(int((group / name).read_bytes()))
    return min(limits)


def allowed_cores() -> float:
    """The seconds of processor time that it may use in a second. Infinite if there is no quota."""
    quotas = [math.inf]
    for group in _own_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_bytes().split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def _own_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits all hold."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text(encoding="utf-8", errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = _GROUPS / (controllers and controller)
                group_path = Path(name.lstrip("/"))
                yield from (root / group for group in (group_path, *group_path.parents))
