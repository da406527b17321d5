"""The source ports that the kernel itself would give a TCP connection.

A program may count on binding any other, so the shim takes no other.
"""

from pathlib import Path

_SYSCTLS = Path("/proc/sys/net/ipv4")


def ephemeral_ports() -> list[range]:
    """The kernel's range less its reservations, in this thread's network namespace."""
    first, last = map(int, _read("ip_local_port_range", "32768 60999").split())
    return unreserved(first, last)


def unreserved(first: int, last: int) -> list[range]:
    ranges = []
    # The kernel lists them in order, as in `8080,9000-9100`.
    for entry in _read("ip_local_reserved_ports", "").replace(",", " ").split():
        low, _, high = entry.partition("-")
        ranges.append(range(first, min(int(low), last + 1)))
        first = max(first, int(high or low) + 1)
    return list(filter(None, [*ranges, range(first, last + 1)]))


def _read(name: str, linux_default: str) -> str:
    try:
        return (_SYSCTLS / name).read_text()
    except OSError:
        return linux_default
