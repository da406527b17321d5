"""The counters of OpenFlow switches: of their ports, and of rules that match a pair of hosts."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from hocket.controller.forwarding.interface import HostPair, PortCounters
from hocket.controller.forwarding.openflow.installer import Installer
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.topology.fabric import Fabric


class SwitchCounters:
    """Implements `Counters`, which documents its methods."""

    def __init__(
        self, fabric: Fabric, switches: Mapping[str, Switch], installer: Installer
    ) -> None:
        self._fabric = fabric
        self._switches = switches
        self._installer = installer
        self._counted: Counter[HostPair] = Counter()

    async def read_ports(self, switch: str) -> Mapping[int, PortCounters]:
        return await self._connected(switch).read_port_counters()

    @asynccontextmanager
    async def counting(self, pairs: Collection[HostPair]) -> AsyncIterator[None]:
        self._counted += Counter(pairs)
        try:
            await self._installer.count(frozenset(self._counted))
            yield
        finally:
            self._counted -= Counter(pairs)
            self._installer.set_counted(frozenset(self._counted))

    async def read_pairs(self, switch: str) -> Mapping[HostPair, int]:
        hosts, senders = self._fabric.host_by_address, self._fabric.hosts_at[switch]
        counted: Counter[HostPair] = Counter()
        # A pinned pair's bytes are counted by its pin, which has the higher priority.
        for key, size in (await self._connected(switch).read_rule_counters()).items():
            src, dst = (hosts.get(str(address)) for address in key.pair)
            if src and dst and src.name in senders:
                counted[src.name, dst.name] += size
        return counted

    def _connected(self, switch: str) -> Switch:
        if switch not in self._switches:
            raise ConnectionError(f"{switch} is not connected")
        return self._switches[switch]
