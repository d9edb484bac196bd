"""How much memory this process may have. psutil knows only the machine's, which a container exceeds."""

from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller, in versions 2 and 1


def memory_limit() -> int:
    """The least, in bytes, of the machine's memory and, on Linux, the process's rlimits and cgroups."""
    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
        limits += [int(text) for path in _limit_files() if (text := path.read_text().strip()).isdigit()]
    return min(limit for limit in limits if limit > 0)


def _limit_files() -> Iterator[Path]:
    """Those of the process's own group and of all above it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in LIMIT_FILES:
            own = Path(group.lstrip("/"))
            paths = (GROUPS / controller / above / LIMIT_FILES[controller] for above in (own, *own.parents))
            yield from filter(Path.exists, paths)
