"""A discovery as a fabric file, and how it differs from the file in use."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from hocket.formats.schema import FORMAT_VERSION
from hocket.topology.discovery.seen import Declared, Discovery, SeenLink
from hocket.topology.document import exact_rate, link_entry, switch_entry, without_blanks
from hocket.topology.fabric import Fabric, Link, Switch
from hocket.topology.readers.survey import some_of

_PLAIN_NAME = re.compile(r"(?!None$)[A-Za-z][\w.-]{0,62}", re.ASCII)


class Result(NamedTuple):
    document: dict[str, Any]
    differences: list[str] | None
    """None where there is no file in use to compare with."""
    notes: list[str]


def result_of(seen: Discovery, declared: Declared, link_rate_bps: float | None = None) -> Result:
    """What was not seen is taken from the file in use where that has it, or else left out."""
    fabric, names = declared.fabric, _names(seen, declared)
    links = [link._replace(a=names.get(link.a, link.a), b=names[link.b]) for link in seen.links]
    known, unseen = _match(links, fabric)
    cabled = {end for link in links for end in link[:2]}
    hosts = [host for name, host in declared.hosts.items() if name in cabled]
    gateways = {str(host.gateway) for host in hosts}
    switches = []
    for label, switch in seen.switches.items():
        if (name := names[label]) in cabled:
            old = (fabric.switches if fabric else {}).get(name, Switch(name))
            dpid = old.dpid if switch.dpid is None else switch.dpid
            listed = gateways | {
                each.partition("/")[0] for each in (old.loopback or "", *old.addresses)
            }
            addresses = [*old.addresses, *(each for each in switch.addresses if each not in listed)]
            switches.append(switch_entry(replace(old, dpid=dpid, addresses=tuple(addresses))))
    document = without_blanks(
        version=FORMAT_VERSION,
        hosts=[host.model_dump(mode="json", exclude_defaults=True) for host in hosts],
        servers=[each.model_dump(mode="json", exclude_defaults=True) for each in declared.servers],
        switches=switches,
        link_rate=exact_rate(link_rate_bps),
        links=list(map(_link_entry, links, known)),
    )

    notes = list(seen.notes)
    if missing := [name for name in (*declared.hosts, *names.values()) if name not in cabled]:
        notes.append(f"Left out, since no link of theirs was seen: {some_of(missing)}.")
    if any(known):
        notes.append(
            "Where a link or switch is in the file in use, what was not seen is from there."
        )
    if (unrated := known.count(None)) and not link_rate_bps:
        notes.append(f"Rates cannot be seen, and {unrated} links have none; add `link_rate`.")
    differences = (
        list(_differences(links, known, unseen, set(names.values()), fabric)) if fabric else None
    )
    return Result(document, differences, notes)


def _names(seen: Discovery, declared: Declared) -> dict[str, str]:
    """A switch is known to the file in use by its datapath id, or else by an address."""
    fabric, names = declared.fabric, dict[str, str]()
    known = fabric.switches if fabric else {}
    by_dpid = {switch.dpid: name for name, switch in known.items()}
    by_address = fabric.switch_by_address if fabric else {}
    addresses: defaultdict[str, list[str | None]] = defaultdict(list)
    for link in seen.links:
        addresses[link.a].append(link.a_address)
        addresses[link.b].append(link.b_address)
    taken = set(declared.hosts)
    for label, switch in seen.switches.items():
        own = (*addresses[label], *switch.addresses)
        choices = [by_dpid.get(switch.dpid) if switch.dpid is not None else None]
        choices += (by_address.get(address) for address in own if address)
        if _PLAIN_NAME.fullmatch(switch.own_name) and switch.own_name not in known:
            choices.append(switch.own_name)
        free = (name for name in choices if name and name not in taken)
        names[label] = next(free, f"switch-{label.replace(' ', '-')}")
        taken.add(names[label])
    return names


def _match(links: list[SeenLink], fabric: Fabric | None) -> tuple[list[Link | None], list[Link]]:
    """Return each link as the file has it, turned the same way, and the file's other links."""
    left: defaultdict[frozenset[str], list[Link]] = defaultdict(list)
    for each in fabric.links if fabric else ():
        left[frozenset((each.a, each.b))].append(each)
    known: list[Link | None] = [None] * len(links)
    # Links that show more go first, so that a vaguer one does not take their place.
    for index, link in sorted(enumerate(links), key=lambda each: each[1].count(None)):
        candidates = left[frozenset(link[:2])]
        for old in candidates:
            if _agrees(link, turned := _turned(old, link.a)):
                known[index] = turned
                candidates.remove(old)
                break
    return known, [link for links_left in left.values() for link in links_left]


def _turned(link: Link, a: str) -> Link:
    if link.a == a:
        return link
    ends = link.b, link.b_port, link.a, link.a_port
    return Link(
        *ends, link.rate_bps, link.b_address, link.a_address, link.b_port_name, link.a_port_name
    )


def _agrees(seen: SeenLink, link: Link) -> bool:
    addresses = (each and each.partition("/")[0] for each in (link.a_address, link.b_address))
    written = link.a_port, link.b_port, *addresses
    return all(None in pair or pair[0] == pair[1] for pair in zip(seen[2:], written, strict=True))


def _link_entry(seen: SeenLink, old: Link | None) -> dict[str, Any]:
    link = old or Link(seen.a, seen.a_port or 0, seen.b, seen.b_port or 0, rate_bps=0)
    a_address, b_address = link.a_address or seen.a_address, link.b_address or seen.b_address
    return link_entry(replace(link, a_address=a_address, b_address=b_address))


def _differences(
    links: list[SeenLink],
    known: list[Link | None],
    unseen: list[Link],
    switches: set[str],
    fabric: Fabric,
) -> Iterator[str]:
    yield from (f"not seen: switch {name}" for name in fabric.switches if name not in switches)
    yield from (
        f"not in the file: switch {name}" for name in sorted(switches - fabric.switches.keys())
    )
    yield from (f"not seen: link {link}" for link in unseen)
    for link, old in zip(links, known, strict=True):
        if old is None:
            ends = (link.a, link.a_port or link.a_address), (link.b, link.b_port or link.b_address)
            text = " - ".join(f"{node}:{place}" if place else node for node, place in ends)
            yield f"not in the file: link {text}"
