"""What the rules take from the declared fabric. No failure changes any of it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from math import prod

from hocket.controller.forwarding.openflow.prefixes import edge_prefixes
from hocket.controller.forwarding.openflow.rules import CONTROLLER_PORT, DROP, Action, output
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Paths

_FEWEST_UNEVEN_BUCKETS = 64
_MOST_BUCKETS = 256

NextChannels = dict[str, tuple[int, ...]]
"""Each switch's choices towards one edge switch."""


def next_channels_of(paths: Paths) -> dict[str, NextChannels]:
    switches = paths.fabric.switches
    return {
        edge: {switch: paths.next_channels(switch, edge) for switch in switches}
        for edge in paths.fabric.hosts_at
    }


class ForwardingLayout:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric.with_down(())
        self.prefixes = edge_prefixes(fabric)
        heights = fabric.heights
        self.uplinks = {
            switch: tuple(
                out
                for out in fabric.outgoing[switch]
                if heights[fabric.channels[out].dst] > heights[switch]
            )
            for switch in fabric.switches
        }
        self._upward = {out for uplinks in self.uplinks.values() for out in uplinks}
        self._up_ports = {switch: set(self.ports(ups)) for switch, ups in self.uplinks.items()}
        widest: defaultdict[int, int] = defaultdict(lambda: 1)
        for switch, uplinks in self.uplinks.items():
            widest[heights[switch]] = max(widest[heights[switch]], len(uplinks))
        self.fan_out = dict(sorted(widest.items()))
        """The most uplinks that a switch has, by height."""
        self.last_stage = 2 * max(widest) + 1
        """For a rule that leads nowhere, which waits until nothing is sent its way."""

    @cached_property
    def intact(self) -> dict[str, NextChannels]:
        return next_channels_of(Paths(self.fabric))

    def climbs(self, channels: Sequence[int]) -> bool:
        return bool(channels) and channels[0] in self._upward

    def ports(self, channels: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.fabric.channels[channel].src_port for channel in channels)

    def spread(self, switch: str, channels: Sequence[int]) -> Action:
        """Hash over `channels`.

        Switches of one make hash alike, so the same bucket list at two tiers would use only some
        cores. Each port therefore fills a run as long as the choices below it, which makes each
        tier read its own digit of the hash.
        """
        ports = self.ports(channels)
        if len(ports) < 2:
            return output(ports[0]) if ports else DROP
        height = self.fabric.heights[switch]
        run = prod(fan for below, fan in self.fan_out.items() if below < height)
        if run * len(ports) > _MOST_BUCKETS:
            run = max(1, _MOST_BUCKETS // len(ports))
        buckets = run * len(ports)
        if buckets & (buckets - 1):
            # The hash is masked to a power of two, so an odd pattern repeats until it is near even.
            whole = min(prod(self.fan_out.values()), _MOST_BUCKETS)
            buckets = max(_FEWEST_UNEVEN_BUCKETS, 1 << (max(whole, buckets) - 1).bit_length())
        return Action("hash", tuple(ports[i // run % len(ports)] for i in range(buckets)))

    def stage(self, switch: str, action: Action) -> int:
        """When to write a rule: a packet's last hop first, and its first hop last."""
        height = self.fabric.heights[switch]
        if not action.ports:
            return self.last_stage
        if action.ports[0] == CONTROLLER_PORT:
            return 0
        return self.last_stage - height if action.ports[0] in self._up_ports[switch] else height
