"""From the nodes that a file marks as hosts to servers and their NICs."""

from collections import defaultdict
from dataclasses import replace

from hocket.formats.errors import FieldError
from hocket.formats.schema import validate
from hocket.topology.fabric import Fabric, Role, Switch
from hocket.topology.nvlink import domain_size
from hocket.topology.readers.roles import is_front_end, is_storage, is_upper
from hocket.topology.readers.survey import Supplement, Survey, some_of
from hocket.topology.server_entries import ServerEntry
from hocket.topology.tiers import hops_from
from hocket.topology.wiring import Endpoint


def split_into_nics(survey: Survey, given: Supplement) -> list[Endpoint]:
    """A node with several NICs is a server, with a host for each: `node:port` or `node:switch`."""
    links_of: dict[str, list[int]] = {name: [] for name in survey.hosts}
    for index, each in enumerate(survey.wires):
        if each.a in links_of:
            links_of[each.a].append(index)
    if loose := [name for name, links in links_of.items() if not links]:
        survey.notes.append(f"Left out {len(loose)} hosts with no link: {some_of(loose)}.")
    role_of = _roles_of_links(survey, given, links_of)
    endpoints = []
    for node, links in links_of.items():
        ports = given.ports_per_nic or (2 if node in survey.two_port else 1)
        nics = _grouped(links, role_of, ports)
        firsts = [survey.wires[nic[0]] for nic in nics]
        labels = [first.a_port or first.b for first in firsts]
        if len(set(labels)) < len(labels) and not firsts[0].a_port:
            labels = [str(number) for number in range(len(nics))]
        taken: set[str | None] = set()
        for nic, first, label in zip(nics, firsts, labels, strict=True):
            name = f"{node}:{label}" if len(nics) > 1 else node
            said = survey.said.get(node, Endpoint(name)) if nic is nics[0] else Endpoint(name)
            # A table with a row for each NIC may repeat the server's one address in all of them.
            address = None if survey.is_outline and first.a_address in taken else first.a_address
            taken.add(address)
            gateway = said.gateway or first.gateway or (first.a_address and first.b_address)
            endpoints.append(
                said._replace(
                    name=name,
                    address=address or said.address,
                    server=survey.hosts[node],
                    role=role_of[nic[0]],
                    gateway=gateway.partition("/")[0] if gateway else None,
                )
            )
            for index in nic:
                survey.wires[index] = survey.wires[index]._replace(a=name, a_address=None)
    survey.hosts = {each.name: each.server or each.name for each in endpoints}
    return endpoints


def _grouped(links: list[int], role_of: dict[int, Role | None], ports: int) -> list[list[int]]:
    """A node's links by NIC. Ports of one NIC follow each other, and serve one purpose."""
    nics: list[list[int]] = []
    for link in links:
        if nics and len(nics[-1]) < ports and role_of[nics[-1][0]] == role_of[link]:
            nics[-1].append(link)
        else:
            nics.append([link])
    return nics


def _roles_of_links(
    survey: Survey, given: Supplement, links_of: dict[str, list[int]]
) -> dict[int, Role | None]:
    """What the user and the file's words say of each host link. The wiring decides the rest."""
    storage = set(survey.named("storage", given.storage))
    front_end = set(survey.named("front_end", given.front_end))
    edges = {survey.wires[link].b for links in links_of.values() for link in links}
    if not front_end:
        worded = {edge for edge in edges if is_front_end(f"{edge} {survey.roles.get(edge, '')}")}
        front_end = worded if worded != edges else set()
    front_end |= _spines_with_hosts(survey, edges)
    roles: dict[int, Role | None] = {}
    for node, links in links_of.items():
        role = survey.said[node].role if node in survey.said else None
        if node in storage or is_storage(survey.roles.get(node, "")):
            role = "storage"
        for link in links:
            wire = survey.wires[link]
            is_aside = wire.place in survey.front_end or not front_end.isdisjoint((node, wire.b))
            roles[link] = role or ("front-end" if is_aside else None)
    return roles


def _spines_with_hosts(survey: Survey, edges: set[str]) -> set[str]:
    """They keep their tier, which their hosts would otherwise pull down to the leaves'."""
    upper = {edge for edge in edges if is_upper(survey.roles.get(edge, ""))}
    if not upper:
        return set()
    neighbours: defaultdict[str, list[str]] = defaultdict(list)
    for a, b, *_ in survey.wires:
        if a not in survey.hosts:
            neighbours[a].append(b)
            neighbours[b].append(a)
    hops = hops_from(edges - upper, neighbours)
    for spine in upper & hops.keys():
        switch = survey.switches.get(spine, Switch(spine))
        survey.switches[spine] = replace(switch, tier=switch.tier or hops[spine] + 1)
    return upper & hops.keys()


def hardware_of(
    survey: Survey, given: Supplement, endpoints: list[Endpoint]
) -> dict[str, ServerEntry]:
    """What the file says of a server stands, and what the user gave is for the rest."""
    nics: defaultdict[str, list[Endpoint]] = defaultdict(list)
    for each in endpoints:
        nics[each.server or each.name].append(each)
    hardware, assumed, of_all = {}, 0, given.server_keys()
    has_ports = {survey.hosts.get(w.a) for w in survey.wires if w.a_port or not survey.is_outline}
    for name, own in nics.items():
        inside = of_all | survey.hardware.get(name, {})
        # An outline lists a node under each switch that it reaches, which says nothing of its GPUs.
        if name not in has_ports and not inside.keys() & {"gpus", "gpu_nics"} and len(own) > 1:
            inside["gpus"], assumed = 1, assumed + 1
        if inside and any(each.role in (None, "back-end") for each in own):
            try:
                entry = hardware[name] = validate(ServerEntry, inside)
                if name in survey.racks and domain_size(entry) and not entry.nvlink_domain:
                    hardware[name] = entry.model_copy(update={"nvlink_domain": survey.racks[name]})
            except FieldError as error:
                raise survey.error(f"the server {name}", error) from None
    if assumed:
        survey.notes.append(
            f"Nodes with several links take one rank each ({assumed} here); see `gpus_per_server`."
        )
    return hardware


def note_on_other_nics(fabric: Fabric) -> list[str]:
    """Which hosts training will not use, since that is partly inferred."""
    used = {nic for server in fabric.servers.values() for nic in server.nics}.union(fabric.storage)
    others = [name for name in fabric.hosts if name not in used]
    note = f"{len(others)} hosts are off the back end, and get no rank: {some_of(others)}."
    return [note] if others else []
