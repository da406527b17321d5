"""Source ports that choose a path: each tier reads its uplink from its own bits of the port."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from hocket.controller.forwarding.interface import SourcePorts
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.traffic.job import MAX_CONNECTIONS

# Above Linux's ephemeral ports, and within RoCEv2's.
CLASS_PORTS = 0xF000
# Two bits are left, so that a class has at least four ports.
_CLASS_BITS = 10
# Linux gives connecting sockets even ports, so ranges leave the lowest bit out.
_RANGE_SHIFT = 1


class PortClasses:
    """The source ports that take each uplink, whatever the destination."""

    def __init__(self, layout: ForwardingLayout) -> None:
        digits: dict[int, tuple[int, int]] = {}
        shift = 0
        for height, fan_out in layout.fan_out.items():
            bits = (fan_out - 1).bit_length()
            if bits and shift + bits <= _CLASS_BITS:
                digits[height] = (shift, (1 << bits) - 1)
                shift += bits
        self._classes: dict[tuple[str, int], SourcePorts] = {}
        for switch, uplinks in layout.uplinks.items():
            if digit := digits.get(layout.fabric.heights[switch]):
                shift, mask = digit
                for index, port in enumerate(layout.ports(uplinks)):
                    self._classes[switch, port] = SourcePorts(
                        CLASS_PORTS | index << shift, CLASS_PORTS | mask << shift
                    )

    def of_port(self, switch: str, port: int) -> SourcePorts | None:
        """The source ports that leave by this port; None where no class does, as going down."""
        return self._classes.get((switch, port))

    def of_choices(self, choices: Iterable[tuple[str, int]]) -> SourcePorts | None:
        """The source ports that leave each of these switches by the port given."""
        value = mask = CLASS_PORTS
        for choice in choices:
            ports = self._classes.get(choice)
            if ports is None:
                return None
            value, mask = value | ports.value, mask | ports.mask
        return SourcePorts(value, mask)


def apportion(shares: Sequence[float], total: int) -> list[int]:
    """Return whole numbers, each at least 1, that add up to `total` and follow the shares."""
    counts = [1] * len(shares)
    for _ in range(total - len(shares)):
        counts[max(range(len(shares)), key=lambda i: shares[i] * total - counts[i])] += 1
    return counts


@lru_cache(1024)
def fewest_connections(shares: tuple[float, ...]) -> list[int]:
    """Give each path its part of the fewest connections that come closest to the shares."""

    def error(counts: list[int]) -> float:
        return round(max(abs(n / sum(counts) - s) for n, s in zip(counts, shares, strict=True)), 6)

    totals = range(len(shares), MAX_CONNECTIONS + 1)
    return min((apportion(shares, total) for total in totals), key=error)


@lru_cache(1024)
def port_ranges(shares: tuple[float, ...]) -> list[list[SourcePorts]]:
    """Give each path masked ranges that hold its share of all source ports."""
    ranges, start = [], 0
    for count in apportion(shares, MAX_CONNECTIONS):
        blocks, end = [], start + count
        while start < end:
            size = min(start & -start or MAX_CONNECTIONS, 1 << (end - start).bit_length() - 1)
            blocks.append(
                SourcePorts(start << _RANGE_SHIFT, (MAX_CONNECTIONS - size) << _RANGE_SHIFT)
            )
            start += size
        ranges.append(blocks)
    return ranges
