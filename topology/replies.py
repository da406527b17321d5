"""Which link a router's reply to a probe names, and how many replies a host can have."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from hocket.topology.fabric import Fabric, link_of


class HostLimit(NamedTuple):
    """The replies that one router gives one host. Linux's burst is 6, whatever its rate."""

    per_second: float
    burst: float = 6.0

    def for_agents(self) -> "HostLimit":
        """A host's agents and its node draw on the same limit, so each keeps to a part of it."""
        return HostLimit(self.per_second * 2 / 3, self.burst * 2 / 3)

    def for_nodes(self, agents_probe: bool) -> "HostLimit":
        thirds = 1 if agents_probe else 2.5
        return HostLimit(self.per_second * thirds / 3, self.burst * thirds / 3)


NO_HOST_LIMIT = HostLimit(1e6, math.inf)


class Replies:
    """A *bundle* is the parallel cables between two nodes, where replies cannot tell them apart."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._channel_into = {
            address.partition("/")[0]: 2 * index + backwards
            for index, link in enumerate(fabric.links)
            for backwards, address in enumerate((link.b_address, link.a_address))
            if address
        }
        self._shared = _shared_addresses(fabric)
        self.bundles: dict[int, tuple[int, ...]] = {}
        """The channels of each channel's bundle, lowest first."""
        for channels in self._parallel.values():
            cables = (fabric.links[link_of(channel)] for channel in channels)
            if not all(cable.a_address and cable.b_address for cable in cables):
                self.bundles |= dict.fromkeys(channels, channels)

    def channels_named(self, choices: Collection[int], address: str) -> list[int]:
        """Those of the choices by which a probe can have reached the router with this address.

        Only the address of the interface by which it came in tells parallel links apart.
        """
        if (channel := self._channel_into.get(address)) is not None and channel in choices:
            return [channel]
        router = self.router_of(address)
        return [each for each in choices if self._fabric.channels[each].dst == router]

    def router_of(self, address: str) -> str | None:
        return None if address in self._shared else self._fabric.switch_by_address.get(address)

    def on_loopback_reply(self, router: str) -> None:
        """A router does not answer from its interfaces, though they have addresses."""
        for ends, channels in self._parallel.items():
            if router in ends:
                self.bundles |= dict.fromkeys(channels, channels)

    def shows_tunnel(self, address: str, due: Collection[str], host: str) -> bool:
        """Whether a host's own leaf answered a probe for it, where one of these routers was due."""
        leaves = self._fabric.edges_of(host)
        is_leaf = self.router_of(address) in leaves or address == self._fabric.hosts[host].gateway
        return is_leaf and not any(router in self._fabric.hosts_at for router in due)

    @cached_property
    def _parallel(self) -> Mapping[tuple[str, str], tuple[int, ...]]:
        between: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for number, channel in enumerate(self._fabric.channels):
            between[channel.src, channel.dst].append(number)
        return {ends: tuple(channels) for ends, channels in between.items() if len(channels) > 1}


def _shared_addresses(fabric: Fabric) -> set[str]:
    """Those that several switches answer from, such as an anycast gateway."""
    owners = {
        (address.partition("/")[0], name)
        for name, switch in fabric.switches.items()
        for address in switch.addresses
    }
    for name, host in fabric.hosts.items():
        owners.update((host.gateway, edge) for edge in fabric.edges_of(name) if host.gateway)
    return {address for address, n in Counter(address for address, _ in owners).items() if n > 1}
