"""Keeping hold of every process that a command starts, however it detaches itself."""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def adopt_orphans() -> None:
    """From now on, a descendant whose parent dies stays a descendant of this process."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def reap() -> Iterator[tuple[int, int]]:
    """The id and exit code of each child as it ends, adopted ones too, until none is left."""
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            yield pid, os.waitstatus_to_exitcode(status)


def kill_descendants(root: int) -> None:
    """One may fork while the others are killed, so this looks again until it finds no new one."""
    killed: set[int] = set()
    while found := _descendants(root) - killed:
        for pid in found:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= found


def _descendants(root: int) -> set[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):
            parent = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(pid))
    tree = [root]
    for parent_id in tree:
        tree += children.pop(parent_id, ())
    return set(tree[1:])
