"""Source ports that choose a path: each tier reads its uplink from its own bits of the port."""

from collections.abc import Sequence

from hocket.controller.forwarding.interface import SourcePorts
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.topology.fabric import Path
from hocket.traffic.job import MAX_CONNECTIONS

# Above Linux's ephemeral ports, and within RoCEv2's.
CLASS_PORTS = 0xF000
# Two bits are left, so that a class has at least four ports.
_CLASS_BITS = 10
# Linux gives connecting sockets even ports, so ranges leave the lowest bit out.
_RANGE_SHIFT = 1


class PortClasses:
    def __init__(self, layout: ForwardingLayout) -> None:
        self._layout = layout
        self._digits: dict[int, tuple[int, int]] = {}
        shift = 0
        for height, fan_out in layout.fan_out.items():
            bits = (fan_out - 1).bit_length()
            if bits and shift + bits <= _CLASS_BITS:
                self._digits[height] = (shift, (1 << bits) - 1)
                shift += bits

    def of_channel(self, channel: int) -> SourcePorts | None:
        """The ports that take this channel; None where no class does, as on the way down."""
        switch = self._layout.fabric.channels[channel].src
        digit = self._digits.get(self._layout.fabric.heights[switch])
        uplinks = self._layout.uplinks[switch]
        if digit is None or channel not in uplinks:
            return None
        shift, mask = digit
        return SourcePorts(
            CLASS_PORTS | uplinks.index(channel) << shift, CLASS_PORTS | mask << shift
        )

    def of_choices(self, choices: Path) -> SourcePorts | None:
        """The ports that take all these channels."""
        value = mask = CLASS_PORTS
        for channel in choices:
            ports = self.of_channel(channel)
            if ports is None:
                return None
            value, mask = value | ports.value, mask | ports.mask
        return SourcePorts(value, mask)


def apportion(shares: Sequence[float], total: int) -> list[int]:
    """Whole numbers, each at least 1, that add up to `total` and follow the shares."""
    counts = [1] * len(shares)
    for _ in range(total - len(shares)):
        counts[max(range(len(shares)), key=lambda i: shares[i] * total - counts[i])] += 1
    return counts


def fewest_connections(shares: Sequence[float]) -> list[int]:
    """Connections for each path: the fewest that come closest to the shares."""

    def error(counts: list[int]) -> float:
        return round(max(abs(n / sum(counts) - s) for n, s in zip(counts, shares, strict=True)), 6)

    totals = range(len(shares), MAX_CONNECTIONS + 1)
    return min((apportion(shares, total) for total in totals), key=error)


def port_ranges(shares: Sequence[float]) -> list[list[SourcePorts]]:
    """For each path, masked ranges that hold its share of all source ports."""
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
