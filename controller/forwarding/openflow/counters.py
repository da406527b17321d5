"""The counters of OpenFlow switches: of their ports, and of rules that match a pair of hosts."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from hocket.controller.forwarding.interface import Counted
from hocket.controller.forwarding.openflow.installer import Installer
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.diagnosis.evidence import PortReading
from hocket.proto.five_tuple import FiveTuple
from hocket.topology.fabric import Fabric


class SwitchCounters:
    """Implements `Counters`, which documents its methods."""

    def __init__(
        self, fabric: Fabric, switches: Mapping[str, Switch], installer: Installer
    ) -> None:
        self.nodes = fabric.switches.keys()
        self._fabric = fabric
        self._switches = switches
        self._installer = installer
        self._counted: Counter[Counted] = Counter()

    async def read_ports(self, switch: str) -> Mapping[int, PortReading]:
        return await self._connected(switch).read_port_counters()

    def refresh_s(self, switch: str) -> float:
        return self._switches[switch].counter_refresh_s if switch in self._switches else 0.0

    @asynccontextmanager
    async def counting(self, pairs: Collection[Counted]) -> AsyncIterator[None]:
        self._counted.update(pairs)
        try:
            await self._installer.count(pairs)
            yield
        finally:
            self._counted -= Counter(pairs)
            self._installer.compiler.set_counted(set(pairs) - self._counted.keys(), False)
            self._installer.wake()

    async def read_pairs(self, switch: str) -> Mapping[Counted, int]:
        fabric, hosts = self._fabric, self._fabric.host_by_address
        ways_in = {fabric.channels[out][1:3] for out in fabric.outgoing[switch]}
        counted: Counter[Counted] = Counter()
        # A pinned pair's bytes are counted by its pin, which has the higher priority.
        for key, size in (await self._connected(switch).read_rule_counters()).items():
            src, dst = (hosts.get(str(address)) for address in key.pair)
            if src is None or dst is None or switch not in fabric.edges_of(src.name):
                continue
            # A two-port NIC's packets may cross its other switch too, having come from above.
            in_port = dict(key.match).get("in_port")
            if in_port is None or (in_port, src.name) in ways_in:
                counted[src.name, dst.name] += size
                if isinstance(key.pinned, FiveTuple):
                    counted[key.pinned] += size
        return counted

    def _connected(self, switch: str) -> Switch:
        if switch not in self._switches:
            raise ConnectionError(f"{switch} is not connected")
        return self._switches[switch]
