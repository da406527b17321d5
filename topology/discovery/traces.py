"""From the routers that probes have met to switches and links.

A router answers from the interface at which a probe came in, so it has many addresses. Links join
two routers, so all the addresses seen just before any one address are a single router's. Where
links are unnumbered it answers from its loopback instead, but to its own hosts from their gateway.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import IPv4Address
from itertools import pairwise, zip_longest
from pathlib import Path
from random import Random
from typing import Annotated, NamedTuple

from networkx.utils import UnionFind
from pydantic import Field

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import Name, Schema, Version, validate
from hocket.topology.discovery.seen import Declared, Discovery, SeenLink, SeenSwitch

_FIRST_SOURCE_PORT, _PORTS = 49_152, 16_384
_OTHER_END_BITS = (1, 3)
"""The bits in which the two ends of a /31, and of a /30, differ."""


class Trace(Schema):
    """The routers between two hosts, in order. One that did not answer is None."""

    src: Name
    dst: Name
    routers: Annotated[tuple[IPv4Address | None, ...], Field(max_length=64)]


class TraceFile(Schema):
    version: Version = 1
    traces: list[Trace]


class _Interface(NamedTuple):
    """A gateway is known by its host too, since leaves may share a gateway's address."""

    address: IPv4Address
    host: str = ""


def read_traces(path: Path, declared: Declared) -> list[Trace]:
    def build(data: object) -> list[Trace]:
        traces = validate(TraceFile, data).traces
        for index, trace in enumerate(traces):
            if unknown := {trace.src, trace.dst} - declared.hosts.keys():
                raise FieldError(("traces", index), f"{min(unknown)!r} is not a declared host")
        return traces

    return load_document(path, build)


def traces_to_make(declared: Declared, src: str, count: int) -> Iterator[tuple[str, int]]:
    """A destination and a source port for each trace. Hosts on other servers take turns."""
    servers = {name: host.server or name for name, host in declared.hosts.items()}
    peers, rng = [name for name in servers if servers[name] != servers[src]], Random(src)
    rng.shuffle(peers)
    for index, offset in enumerate(rng.sample(range(_PORTS), count) if peers else ()):
        yield peers[index % len(peers)], _FIRST_SOURCE_PORT + offset


def discover_from_traces(traces: Sequence[Trace]) -> Discovery:
    traces = [trace for trace in traces if any(trace.routers)]
    if not traces:
        raise InputError("no router answered any probe, so the traces show nothing")
    transit = {address for trace in traces for address in trace.routers[1:] if address}
    by_loopback = _are_met_both_ways(traces)
    seen = _Seen(traces, transit if by_loopback else set())
    usable = [bits for bits in _OTHER_END_BITS if not by_loopback and _are_paired(transit, bits)]
    for bits in (*usable, 0):
        label = seen.labels(bits)
        if all(label[before] != label[after] for before, after in seen.steps):
            return seen.discovery(label, bits)
    raise InputError(
        "the traces fit no fabric, so routers seem not to answer from the interface at which a "
        "probe came in. On Linux, set net.ipv4.icmp_errors_use_inbound_ifaddr=1"
    )


def _are_met_both_ways(traces: Sequence[Trace]) -> bool:
    """An interface is met either on the way from a host or on the way to it, and never on both."""
    leaving = {(trace.src, address) for trace in traces for address in trace.routers if address}
    return any((trace.dst, address) in leaving for trace in traces for address in trace.routers[1:])


def _other_end(address: IPv4Address, bits: int) -> IPv4Address:
    return IPv4Address(int(address) ^ bits)


def _are_paired(addresses: set[IPv4Address], bits: int) -> bool:
    return 2 * sum(_other_end(each, bits) in addresses for each in addresses) > len(addresses)


class _Seen:
    def __init__(self, traces: Sequence[Trace], loopbacks: set[IPv4Address]) -> None:
        self.steps: Counter[tuple[_Interface, _Interface]] = Counter()
        self._by_loopback = bool(loopbacks)
        self._first: defaultdict[str, set[_Interface]] = defaultdict(set)
        self._last: defaultdict[str, set[_Interface]] = defaultdict(set)
        self._times: Counter[_Interface] = Counter()
        self._gaps = 0
        leaves: defaultdict[str, set[IPv4Address]] = defaultdict(set)
        for trace in traces:
            leaves[trace.dst].update(loopbacks.intersection(trace.routers[-1:]))
        for trace in traces:
            hops = [
                _Interface(address, "" if place or address in loopbacks else trace.src)
                if address
                else None
                for place, address in enumerate(trace.routers)
            ]
            self._gaps += None in hops
            if loopbacks and hops[0] and hops[0].host and len(leaves[trace.src]) > 1:
                hops[0] = None  # Nothing shows which of two leaves has this gateway.
            self._times.update(filter(None, hops))
            self.steps.update((a, b) for a, b in pairwise(hops) if a and b)
            self._first[trace.src].update(filter(None, hops[:1]))
            self._last[trace.dst].update(filter(None, hops[-1:]))

    def labels(self, bits: int) -> dict[_Interface, str]:
        """Label each interface with its router's lowest address that no other router has."""
        routers = UnionFind(self._times)
        if not self._by_loopback:
            earlier: dict[_Interface, _Interface] = {}
            for before, after in self.steps:
                routers.union(before, earlier.setdefault(after, before))
                if bits and (near := _Interface(_other_end(after.address, bits))) in self._times:
                    routers.union(before, near)
        for host, gateways in self._first.items():
            if len(gateways) == 1 and all(each.host for each in gateways):
                routers.union(*gateways, *self._last.get(host, ()))
        labels: dict[_Interface, str] = {}
        for members in routers.to_sets():
            lowest = min(members, key=lambda each: (each.host, each.address))
            labels |= dict.fromkeys(members, f"{lowest.address} {lowest.host}".strip())
        return labels

    def discovery(self, label: Mapping[_Interface, str], bits: int) -> Discovery:
        links = [
            SeenLink(host, router)
            for host in self._first | self._last
            for router in sorted({label[each] for each in self._first[host] or self._last[host]})
        ]
        links += self._links_between_routers(label, bits)
        on_links = {address for link in links for address in (link.a_address, link.b_address)}
        own: dict[str, dict[str, None]] = {label[each]: {} for each in sorted(label)}
        # Gateways come last, since one that leaves share does not say which leaf this is.
        for each in sorted(label, key=lambda each: (bool(each.host), each.address)):
            if str(each.address) not in on_links:
                own[label[each]][str(each.address)] = None
        switches = {name: SeenSwitch(addresses=tuple(found)) for name, found in own.items()}
        return Discovery(switches, links, list(self._notes(links, label)))

    def _links_between_routers(self, label: Mapping[_Interface, str], bits: int) -> list[SeenLink]:
        arrivals: defaultdict[tuple[str, str], set[IPv4Address]] = defaultdict(set)
        for before, after in self.steps:
            arrivals[label[before], label[after]].add(after.address)
        links: list[SeenLink] = []
        for a, b in sorted({(min(ends), max(ends)) for ends in arrivals}):
            at_a, at_b = arrivals.get((b, a), set()), arrivals.get((a, b), set())
            ends: list[tuple[IPv4Address | None, IPv4Address | None]]
            if bits:
                near = sorted(at_a | {_other_end(each, bits) for each in at_b})
                pairs = ((each, _other_end(each, bits)) for each in near)
                ends = [(x if x in at_a else None, y if y in at_b else None) for x, y in pairs]
            elif self._by_loopback or len(at_a) > 1 or len(at_b) > 1:
                ends = [(None, None)] * max(len(at_a), len(at_b))
            else:
                ends = list(zip_longest(at_a, at_b))
            links += (SeenLink(a, b, None, None, *map(_text, pair)) for pair in ends)
        return links

    def _notes(self, links: Sequence[SeenLink], label: Mapping[_Interface, str]) -> Iterator[str]:
        yield "Probes do not show ports, datapath ids, prefix lengths or links that routing avoids."
        if self._by_loopback:
            yield "Each router answers from one address, so parallel links look like one."
        elif len({link[:2] for link in links}) < len(links):
            yield (
                "Some switches seem joined by parallel links. Routers that do not answer from "
                "the interface at which a probe came in would look the same."
            )
        if self._gaps:
            yield f"{self._gaps} traces have a hop that did not answer; probe more slowly."
        if once := self._met_once(label):
            yield f"Probes crossed {once} of the links only once, and may miss others; trace more."

    def _met_once(self, label: Mapping[_Interface, str]) -> int:
        """A router's one address does not show which of its links a probe came by."""
        if not self._by_loopback:
            return sum(times == 1 and not each.host for each, times in self._times.items())
        crossed = Counter(frozenset((label[a], label[b])) for a, b in self.steps.elements())
        return sum(times == 1 for times in crossed.values())


def _text(address: IPv4Address | None) -> str | None:
    return str(address) if address else None
