"""Rails: which NIC of one server answers to which of another, and the cables that break them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hocket.formats.natural_order import natural_key
from hocket.topology.fabric import Fabric, reverse

Cabling = tuple[tuple[str, ...], ...]
"""The edge switches of each of a server's NICs, in rail order."""


class Miscabling(NamedTuple):
    """It is `certain` where more servers are cabled the other way, or the rails are not joined."""

    summary: str
    certain: bool


def in_rail_order(fabric: Fabric) -> Fabric:
    """Give servers whose NICs are named alike one order of them, wherever their lines stand.

    That is the order in which most of them list their NICs, or else the order of the names.
    """
    alike: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for server, nics in fabric.nics_by_server.items():
        if len(nics) > 1:
            stems = sorted(re.sub(r"\d+", "", nic.replace(server, "")) for nic in nics)
            alike[tuple(stems)].append(nics)
    moved: dict[str, str] = {}
    for servers in alike.values():
        by_name = [sorted(nics, key=natural_key) for nics in servers]
        orders = (tuple(map(own.index, nics)) for own, nics in zip(by_name, servers, strict=True))
        [(usual, count)] = Counter(orders).most_common(1)
        if count < len(servers):
            order = usual if 2 * count > len(servers) else sorted(usual)
            for own, nics in zip(by_name, servers, strict=True):
                moved |= {nic: own[index] for nic, index in zip(nics, order, strict=True)}
    names = (moved.get(name, name) for name in fabric.hosts)
    return replace(fabric, hosts={name: fabric.hosts[name] for name in names}) if moved else fabric


def miscablings(fabric: Fabric) -> Iterator[Miscabling]:
    """The servers whose NICs lead to other edge switches than the same NICs of their neighbours."""
    servers: defaultdict[Cabling, list[str]] = defaultdict(list)
    for name in sorted(fabric.servers, key=natural_key):
        if len(nics := fabric.servers[name].nics) > 1:
            servers[tuple(tuple(sorted(fabric.edges_of(nic))) for nic in nics)].append(name)
    cablings_at = defaultdict(list)
    for cabling in servers:
        for edges in set(cabling):
            cablings_at[edges].append(cabling)
    for own, names in servers.items():
        near = dict.fromkeys(each for edges in own for each in cablings_at[edges])
        models = [each for each in near if _is_model_for(each, own, servers)]
        if models:
            usual = max(models, key=lambda each: len(servers[each]))
            is_outnumbered = len(servers[usual]) > len(names)
            for name in names:
                yield _compared(fabric, name, servers[usual][0], is_outnumbered)


def _is_model_for(other: Cabling, own: Cabling, servers: dict[Cabling, list[str]]) -> bool:
    """Whether `own` looks like a slip for `other`. Of two equally common, the first is taken."""
    if len(other) != len(own) or len(servers[other]) < len(servers[own]):
        return False
    if len(servers[other]) == len(servers[own]):
        is_first = natural_key(servers[other][0]) < natural_key(servers[own][0])
        return is_first and sorted(other) == sorted(own)
    return set(own) <= set(other) or 2 * len(set(own) & set(other)) > len(set(other))


def _compared(fabric: Fabric, name: str, model: str, is_outnumbered: bool) -> Miscabling:
    wrong = {
        nic: twin
        for nic, twin in zip(fabric.servers[name].nics, fabric.servers[model].nics, strict=True)
        if sorted(fabric.edges_of(nic)) != sorted(fabric.edges_of(twin))
    }
    cables = []
    for nic, twin in wrong.items():
        ports = " and ".join(fabric.port_label(reverse(out)) for out in fabric.outgoing[nic])
        cables.append(
            f"{nic} leads to {ports}, but {twin} to {' and '.join(fabric.edges_of(twin))}"
        )
    have, should = (sorted(map(fabric.edges_of, nics)) for nics in (wrong, wrong.values()))
    how = "swapped" if have == should else "on the wrong rail"
    whose = name if is_outnumbered else f"{name} or of {model}"
    is_cut = any(fabric.networks_of(a).isdisjoint(fabric.networks_of(b)) for a, b in wrong.items())
    effect = "No switch joins those rails" if is_cut else "Their traffic must cross the spines"
    summary = f"Cables of {whose} are {how}: {'; '.join(cables)}. {effect}."
    return Miscabling(summary, is_outnumbered or is_cut)
