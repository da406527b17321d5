"""What the nodes read from their NICs: states, counters, loads and the nearest GPUs."""

import math
from collections.abc import Callable, Collection, Iterator
from ipaddress import IPv4Address

import numpy as np

from hocket.controller.telemetry.signals import PortWatch
from hocket.diagnosis.evidence import PortSignals, PortStates
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.ports import is_slow
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate
from hocket.proto.echoes import LOADS
from hocket.proto.v1.node_pb2 import NicState
from hocket.topology.fabric import Fabric, link_of
from hocket.topology.readers.survey import some_of

_LOAD = np.dtype([(name, f"<{code}") for name, code in LOADS.items()])
_SIGNALS = "errors", "discards", "ecn_marks", "retransmits", "speed_bps", "carrier_changes"
_MEMORY_S = 4.0
_TENANT_SHARE, _TENANT_S = 0.2, 3.0


class NicWatch:
    """`links` is None where the switches report the same cables."""

    def __init__(
        self,
        fabric: Fabric,
        ports: PortWatch,
        links: PortStates | None,
        jobs_on: Callable[[int], Collection[str]],
    ) -> None:
        self.states: dict[int, NicState] = {}
        self._fabric, self._ports, self._links, self._jobs_on = fabric, ports, links, jobs_on
        self._names = list(fabric.hosts)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        addresses = np.array([int(IPv4Address(host.address)) for host in fabric.hosts.values()])
        self._by_address = np.argsort(addresses)
        self._addresses = addresses[self._by_address]
        self._rates_bps = np.array(list(map(fabric.rate_of, self._names)))
        self._is_read = np.zeros(len(addresses), np.bool_)
        self._loads_bps = np.full((2, len(addresses)), np.nan)
        """What each NIC sends, and what it receives."""
        self._busy_since = np.full(len(addresses), np.inf)
        self._unread: list[bytes] = []
        self._reviewed_at = 0.0
        self._mispaired: dict[int, list[int]] = {}
        self._narrow: dict[int, float] = {}
        self._problems: dict[int, str] = {}

    def on_state(self, nic: int, state: NicState, now: float) -> None:
        before, self.states[nic], self._is_read[nic] = self.states.get(nic), state, True
        name, fabric = self._names[nic], self._fabric
        if before is None or before.gpus != state.gpus:
            server = fabric.servers.get(fabric.hosts[name].server)
            assumed = server.gpus_at(name) if server and state.gpus else ()
            self._mispaired.pop(nic, None)
            if not set(assumed) <= set(state.gpus):
                self._mispaired[nic] = list(state.gpus)
        if state.problem:
            self._problems[nic] = state.problem[:200]
        self._narrow.pop(nic, None)
        if is_slow(PortSignals(speed_bps=state.pcie_bps), self._rates_bps[nic]):
            self._narrow[nic] = state.pcie_bps
        if len(outgoing := fabric.outgoing[name]) == 1:
            signals = {
                field.name: value
                for field, value in state.ListFields()
                if field.name in _SIGNALS and 0 <= value < math.inf
            }
            self._ports.on_signals(outgoing[0], PortSignals(**signals), now)
            if state.HasField("is_up") and (before is None or before.is_up != state.is_up):
                self._set_port(outgoing[0], state.is_up, now)

    def forget(self, nic: int, now: float, is_retired: bool) -> None:
        """A link that was down stays so, unless its node was stopped and will never say more."""
        state, out = self.states.pop(nic, None), self._fabric.outgoing[self._names[nic]][0]
        for kept in (self._mispaired, self._narrow, self._problems):
            kept.pop(nic, None)
        self._ports.forget(out)
        self._is_read[nic], self._loads_bps[:, nic], self._busy_since[nic] = False, np.nan, np.inf
        if is_retired and state and state.HasField("is_up") and not state.is_up:
            self._set_port(out, True, now)

    def take_loads(self, packed: bytes, nics: int) -> None:
        if len(packed) % _LOAD.itemsize or len(packed) > nics * _LOAD.itemsize:
            raise InputError("loads: not the records of this node's NICs")
        self._unread.append(packed)

    def review_loads(self, now: float) -> None:
        loads, self._unread = np.frombuffer(b"".join(self._unread), _LOAD), []
        places = np.searchsorted(self._addresses, loads["address"]) % len(self._addresses)
        is_sound = np.isfinite(loads["sent_bps"] + loads["received_bps"])
        is_sound &= self._addresses[places] == loads["address"]
        is_sound &= self._is_read[self._by_address[places]]
        loads, nics = loads[is_sound], self._by_address[places[is_sound]]
        latest = np.array([loads["sent_bps"], loads["received_bps"]])
        kept, self._reviewed_at = math.exp(min(-1.0, self._reviewed_at - now) / _MEMORY_S), now
        before = np.where(np.isnan(self._loads_bps[:, nics]), latest, self._loads_bps[:, nics])
        self._loads_bps[:, nics] = latest + kept * (before - latest)
        is_busy = latest[0] >= _TENANT_SHARE * self._rates_bps[nics]
        self._busy_since[nics] = np.where(is_busy, np.minimum(self._busy_since[nics], now), np.inf)

    def steady_senders(self, now: float) -> dict[str, float]:
        steady = np.flatnonzero(self._busy_since <= now - _TENANT_S).tolist()
        return {self._names[nic]: self._loads_bps.item(0, nic) for nic in steady}

    def rate_bps(self, channel: int) -> float | None:
        """What the link of a NIC with one port has carried lately."""
        src, _, dst, _, _ = self._fabric.channels[channel]
        host = src if src in self._numbers else dst
        if host not in self._numbers or len(self._fabric.outgoing[host]) > 1:
            return None
        rate_bps: float = self._loads_bps.item(int(host == dst), self._numbers[host])
        return None if math.isnan(rate_bps) else rate_bps

    def links_with_speeds(self) -> set[int]:
        read = (nic for nic, state in self.states.items() if state.speed_bps)
        return {link_of(self._fabric.outgoing[self._names[nic]][0]) for nic in read}

    def incidents(self) -> Iterator[Incident]:
        fabric = self._fabric
        for nic, rate_bps in self._narrow.items():
            link = link_of(fabric.outgoing[name := self._names[nic]][0])
            summary = (
                f"NIC {name} is slow: its PCIe link carries {format_rate(rate_bps)}, and its port "
                f"{format_rate(self._rates_bps[nic])}"
            )
            yield Incident.of_link("slow_link", fabric, link, summary, self._jobs_on(link))
        if self._mispaired:
            nic, gpus = min(self._mispaired.items())
            summary = (
                f"the fabric pairs {len(self._mispaired):,} NICs with GPUs that are not their "
                f"nearest: {self._names[nic]} is beside GPU {', '.join(map(str, gpus))}. "
                "Give their servers `gpu_nics`"
            )
            yield Incident("pairing_differs", "fabric", summary)
        if self._problems:
            names = some_of([self._names[nic] for nic in sorted(self._problems)])
            summary = f"no echoes are sent from {names}: {self._problems[min(self._problems)]}"
            yield Incident("echoes_blocked", "nodes", summary)

    def _set_port(self, out: int, is_up: bool, now: float) -> None:
        if self._links:
            self._links.on_port(*self._fabric.channels[out][:2], is_up, now)
