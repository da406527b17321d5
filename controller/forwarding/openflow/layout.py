"""What the rules take from the declared fabric. No failure changes any of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod

from hocket.controller.forwarding.openflow.destinations import destinations_of
from hocket.controller.forwarding.openflow.rules import CONTROLLER_PORT, DROP, Action, output
from hocket.topology.fabric import Fabric

_FEWEST_UNEVEN_BUCKETS = 64
_MOST_BUCKETS = 256


class ForwardingLayout:
    """The fabric's uplinks and destinations, how switches hash, and the order of writing."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric.with_down(())
        self.destinations = destinations_of(fabric)
        self.destination_at = {each.edges: index for index, each in enumerate(self.destinations)}
        self.destination_of = {
            host: self.destination_at[frozenset(fabric.edges_of(host))] for host in fabric.hosts
        }
        heights = fabric.heights
        self.uplinks = {
            switch: tuple(
                out
                for out in fabric.outgoing[switch]
                if heights[fabric.channels[out].dst] > heights[switch]
            )
            for switch in fabric.switches
        }
        self.upward = {out for uplinks in self.uplinks.values() for out in uplinks}
        self._up_ports = {switch: set(self.ports(ups)) for switch, ups in self.uplinks.items()}
        widest: defaultdict[int, int] = defaultdict(lambda: 1)
        for switch, uplinks in self.uplinks.items():
            widest[heights[switch]] = max(widest[heights[switch]], len(uplinks))
        self.fan_out = dict(sorted(widest.items()))
        """The most uplinks that a switch has, by height."""
        self.last_stage = 2 * max(widest) + 1
        """The stage of a rule that leads nowhere, which waits until nothing is sent its way."""

    def ends_of(self, links: Iterable[int]) -> set[str]:
        cables = map(self.fabric.links.__getitem__, links)
        return {end for cable in cables for end in (cable.a, cable.b)}

    def ports(self, channels: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.fabric.channels[channel].src_port for channel in channels)

    def spread(self, height: int, ports: tuple[int, ...]) -> Action:
        """Hash over the ports of a switch at this height.

        Switches of one make hash alike, so the same bucket list at two tiers would use only some
        cores. Each port therefore fills a run as long as the choices below it, which makes each
        tier read its own digit of the hash.
        """
        if len(ports) < 2:
            return output(ports[0]) if ports else DROP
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
        """Say when to write a rule: a packet's last hop first, and its first hop last."""
        height = self.fabric.heights[switch]
        if not action.ports:
            return self.last_stage
        if action.ports[0] == CONTROLLER_PORT:
            return 0
        return self.last_stage - height if action.ports[0] in self._up_ports[switch] else height
