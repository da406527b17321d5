"""What an operator should know of a fabric before routing on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hocket.formats.units import format_rate
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Paths
from hocket.topology.rails import miscablings
from hocket.topology.readers.survey import some_of
from hocket.topology.server_entries import ServerEntry
from hocket.topology.servers import Server

PAIRING_ASSUMED = (
    "GPUs and NICs are assumed to pair up in order; `gpu_nics` in the fabric says which NIC is "
    "beside which GPU, as `nvidia-smi topo -m` shows it"
)
_KINDS_SHOWN = 4


@dataclass(frozen=True)
class Tier:
    """Tier 0 is the hosts. `oversubscription` is its worst switch's rate down over its rate up."""

    number: int
    nodes: int
    uplinks_by_rate_bps: dict[float, int]
    oversubscription: float | None


def tiers_of(fabric: Fabric) -> list[Tier]:
    tiers = fabric.tiers
    uplinks: defaultdict[int, Counter[float]] = defaultdict(Counter)
    up: defaultdict[str, float] = defaultdict(float)
    down: defaultdict[str, float] = defaultdict(float)
    for link in fabric.links:
        low, high = sorted((link.a, link.b), key=tiers.__getitem__)
        if tiers[low] < tiers[high]:
            uplinks[tiers[low]][link.rate_bps] += 1
            up[low] += link.rate_bps
            down[high] += link.rate_bps
    worst: dict[int, float] = {}
    for node in up.keys() & down.keys():
        worst[tiers[node]] = max(worst.get(tiers[node], 0), down[node] / up[node])
    return [
        Tier(number, nodes, dict(uplinks[number]), worst.get(number))
        for number, nodes in sorted(Counter(tiers.values()).items())
    ]


def summary_of(fabric: Fabric) -> Iterator[str]:
    """A line for each kind of server, and for what else sets this fabric apart."""
    kinds = Counter(_describe(fabric, server) for server in fabric.servers.values())
    for kind, count in kinds.most_common(_KINDS_SHOWN):
        yield f"{_counted(count, 'server')} with {kind}"
    if len(kinds) > _KINDS_SHOWN:
        yield f"and {_counted(len(kinds) - _KINDS_SHOWN, 'other kind')} of server"
    yield from _domains(fabric)
    if any(server.is_pairing_assumed for server in fabric.servers.values()):
        yield PAIRING_ASSUMED
    if fabric.storage:
        yield _counted(len(fabric.storage), "storage host")
    if (networks := len(set(fabric.network_of_switch.values()))) > 1:
        yield f"{networks} separate networks, {len(back_end_networks(fabric))} on the back end"
    if fabric.is_routed:
        yield "A routed fabric: hosts reach each other through gateways"


def _domains(fabric: Fabric) -> Iterator[str]:
    joined = [each for each in fabric.servers.values() if each.nvlink_gpus != each.gpus]
    sizes = Counter({each.nvlink_domain: each.nvlink_gpus for each in joined}.values())
    if joined:
        counts = (f"{_counted(n, 'NVLink domain')} of {gpus} GPUs" for gpus, n in sizes.items())
        is_said = all(fabric.hardware[each.name].nvlink_domain for each in joined)
        yield ", ".join(counts) + (
            "" if is_said else " (servers are assumed to fill them in order)"
        )


def _describe(fabric: Fabric, server: Server) -> str:
    is_said = server.gpu_nics or fabric.hardware.get(server.name, ServerEntry()).gpus
    gpus = _counted(server.gpus, f"{server.gpu_type or ''} GPU".strip())
    has_two_ports = all(len(fabric.edges_of(nic)) > 1 for nic in server.nics)
    parts = [
        _counted(len(server.nics), "two-port NIC" if has_two_ports else "NIC"),
        gpus if is_said else f"{gpus} (one a NIC is assumed)",
    ]
    if server.other_nics:
        parts.append(f"{_counted(len(server.other_nics), 'NIC')} off the back end")
    if server.interconnect_bps:
        parts.append(f"{format_rate(server.interconnect_bps)} inside")
    return ", ".join(parts)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def faults_of(fabric: Fabric) -> list[str]:
    """What keeps some servers from training together, and cables that are on the wrong rail.

    Rails and planes need not be joined, as long as each two servers share one of them.
    """
    miscabled = [each.summary for each in miscablings(fabric) if each.certain]
    return [*_servers_apart(fabric), *_pairs_without_a_path(fabric), *miscabled]


def verdict_of(fabric: Fabric) -> str:
    """What holds of a fabric that has no fault."""
    if (networks := len(back_end_networks(fabric))) > 1:
        return f"all {len(fabric.servers)} servers are joined, by {networks} planes or rails"
    nics = len(_back_end(fabric))
    which = "hosts" if nics == len(fabric.hosts) else "back-end hosts"
    return f"all {nics} {which} can reach one another"


def back_end_networks(fabric: Fabric) -> set[int]:
    return set().union(*map(fabric.networks_of, _back_end(fabric)))


def _back_end(fabric: Fabric) -> list[str]:
    return [nic for server in fabric.servers.values() for nic in server.nics]


def _servers_by_networks(fabric: Fabric) -> dict[frozenset[int], list[str]]:
    servers: defaultdict[frozenset[int], list[str]] = defaultdict(list)
    for name, server in fabric.servers.items():
        servers[frozenset().union(*map(fabric.networks_of, server.nics))].append(name)
    return servers


def _servers_apart(fabric: Fabric) -> Iterator[str]:
    if not fabric.servers:
        yield "No host is on the back end of a server with GPUs."
    groups = _servers_by_networks(fabric)
    if apart := next(((a, b) for a, b in combinations(groups, 2) if a.isdisjoint(b)), None):
        a, b = (groups[networks][0] for networks in apart)
        yield (
            f"No network joins {a} and {b}. The servers fall into {len(groups)} groups by the "
            "networks that they are on."
        )


def _pairs_without_a_path(fabric: Fabric) -> Iterator[str]:
    """Within one network, a path may still be missing, since it must go up and then down."""
    paths = Paths(fabric)
    layout = paths.layout
    samples = {fabric.edges_of(nic): layout.host_number[nic] for nic in reversed(_back_end(fabric))}
    hosts = np.array(sorted(samples.values()), np.int64)
    count, example = 0, ""
    for index, host in enumerate(hosts):
        own, later = hosts[index : index + 1], hosts[index + 1 :]
        stranded = later[paths.hops_between(own, later) < 0]
        stranded = stranded[layout.reaches(own, stranded)]
        if len(stranded) and not count:
            example = f"{layout.host_names[host]} and {layout.host_names[stranded[0]]}"
        count += len(stranded)
    if count:
        yield (
            f"No path that goes up and then down joins {example}. "
            f"Pairs of edge switches with no such path: {count}."
        )


def _server_warnings(fabric: Fabric) -> Iterator[str]:
    servers = fabric.servers.values()
    ports = {each.name: sum(len(fabric.edges_of(nic)) for nic in each.nics) for each in servers}
    for usual, _ in Counter(ports.values()).most_common(1):
        if short := [name for name, count in ports.items() if count < usual]:
            yield f"Most servers have {usual} back-end links; fewer: {some_of(short)}."
    if fabric.storage:
        stored_on = set().union(*map(fabric.networks_of, fabric.storage))
        if cut_off := [
            each.name
            for each in servers
            if all(stored_on.isdisjoint(fabric.networks_of(n)) for n in each.nics + each.other_nics)
        ]:
            yield f"No storage host can be reached from {some_of(cut_off)}."
    if above := [name for name in fabric.hosts_at if fabric.tiers[name] > 1]:
        yield f"Hosts are plugged into switches above the edge: {some_of(above)}."


def _has_a_twin(fabric: Fabric, switch: str) -> bool:
    """Whether this is an edge switch whose hosts all have a port on another."""
    hosts = fabric.hosts_at.get(switch, ())
    return bool(hosts) and all(len(set(fabric.edges_of(host))) > 1 for host in hosts)


def warnings_of(fabric: Fabric) -> Iterator[str]:
    """What often means a cable is missing or wrong."""
    yield from (each.summary for each in miscablings(fabric) if not each.certain)
    yield from _server_warnings(fabric)
    tiers, networks = fabric.tiers, back_end_networks(fabric)
    above: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for switch in (name for name, each in fabric.network_of_switch.items() if each in networks):
        above[tiers[switch]][switch] = [fabric.channels[up].dst for up in fabric.uplinks_of(switch)]
    for tier, switches in sorted(above.items()):
        usual = Counter(map(len, switches.values())).most_common(1)[0][0]
        if short := [name for name, peers in switches.items() if len(peers) < usual]:
            yield f"Most switches of tier {tier} have {usual} uplinks; fewer: {some_of(short)}."
        lone = [name for name, peers in switches.items() if len(set(peers)) == 1]
        if lone := [name for name in lone if not _has_a_twin(fabric, name)]:
            yield f"One switch above is all that connects {some_of(lone)}."
    for each in tiers_of(fabric):
        if len(each.uplinks_by_rate_bps) > 1:
            rates = ", ".join(map(format_rate, sorted(each.uplinks_by_rate_bps)))
            yield f"The links up from tier {each.number} have different rates: {rates}."
    if level := [f"{each.a} - {each.b}" for each in fabric.links if tiers[each.a] == tiers[each.b]]:
        yield f"Links within a tier count as leading up one way: {some_of(level)}."
