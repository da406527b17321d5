"""The source ports that the kernel itself would give a TCP connection.

A program may count on binding any other, so steering takes no other.
"""

from pathlib import Path

_SYSCTLS = Path("/proc/sys/net/ipv4")
_LINUX_DEFAULT = range(32768, 61000)


def ephemeral_ports() -> list[range]:
    """The kernel's range less its reservations, in this thread's network namespace."""
    try:
        first, last = map(int, (_SYSCTLS / "ip_local_port_range").read_text().split())
        reserved = (_SYSCTLS / "ip_local_reserved_ports").read_text().replace(",", " ").split()
    except OSError:
        return [_LINUX_DEFAULT]
    ranges = []
    for entry in reserved:  # The kernel lists them in order, as in `8080,9000-9100`.
        low, _, high = entry.partition("-")
        ranges.append(range(first, min(int(low), last + 1)))
        first = max(first, int(high or low) + 1)
    return list(filter(None, [*ranges, range(first, last + 1)]))
