"""Which link a router's reply to a probe names."""

from collections import Counter
from collections.abc import Collection

from hocket.topology.fabric import Fabric


class Replies:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._channel_into = {
            address.partition("/")[0]: 2 * index + backwards
            for index, link in enumerate(fabric.links)
            for backwards, address in enumerate((link.b_address, link.a_address))
            if address
        }
        self._shared = _shared_addresses(fabric)

    def channels_named(self, choices: Collection[int], address: str) -> list[int]:
        """Those of the choices by which a probe can have reached the router with this address.

        Only the address of the interface by which it came in tells parallel links apart.
        """
        if (channel := self._channel_into.get(address)) is not None and channel in choices:
            return [channel]
        router = None if address in self._shared else self._fabric.switch_by_address.get(address)
        return [each for each in choices if self._fabric.channels[each].dst == router]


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
