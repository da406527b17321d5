"""What will not work on a fabric under the chosen way of forwarding, as far as its file shows."""

import math
from collections.abc import Iterator

from hocket.controller.configuration import Configuration
from hocket.formats.units import format_seconds
from hocket.topology.fabric import Fabric, link_of
from hocket.topology.readers.survey import some_of
from hocket.topology.replies import HostLimit, Replies


def caveats(config: Configuration) -> Iterator[str]:
    """A sentence for each limit, with its remedy where there is one."""
    fabric, settings = config.fabric, config.settings
    if settings.forwarding == "hybrid" and (nameless := _without_addresses(fabric)):
        yield (
            f"No pin can lead to {some_of(nameless)}, whose MAC addresses cannot be asked for. "
            "Give each a `loopback`, or its links `addresses`."
        )
    if settings.programs_switches or not fabric.switch_by_address:
        return
    if nameless := _without_addresses(fabric):
        yield (
            f"Probes cannot name {some_of(nameless)}, so no path through them will be known, and "
            "no fault on their links. Give each a `loopback`, or its links `addresses`."
        )
    if bundles := _bundles(fabric):
        steering = "Connections are steered as far as the switch, and may meet on one cable. "
        yield (
            f"Probes cannot tell apart the unnumbered parallel cables {some_of(bundles)}. "
            f"{steering * (settings.forwarding == 'hosts')}A fault will name all the cables "
            "between two switches. To tell them apart, number them, and give their `addresses`."
        )
    if settings.forwarding == "hosts":
        yield from _slow_searches(config)


def notes(config: Configuration) -> Iterator[str]:
    """A sentence for what is left unknown by choice, or until probes are sent."""
    if not (config.settings.programs_switches or config.fabric.switch_by_address):
        yield (
            "The fabric gives no switch an address, so nothing is traced, and a fault is named "
            "only on a link that has no alternative."
        )
    elif config.settings.forwarding == "observe" and not config.settings.probes:
        yield "Without --probes, jobs' paths are unknown, and their collisions only modelled."
    if config.settings.sends_probes:
        yield (
            "Only probes can show whether the routers hash. Under adaptive routing or an overlay, "
            "no path is known or steered, and an incident says so."
        )


def _without_addresses(fabric: Fabric) -> list[str]:
    """The switches that can be reached by a link at which the fabric gives them no address."""
    nameless = {
        name: None
        for link in fabric.links
        if link.a in fabric.switches and link.b in fabric.switches
        for name, address in ((link.a, link.a_address), (link.b, link.b_address))
        if not (address or fabric.switches[name].loopback or fabric.switches[name].addresses)
    }
    return sorted(nameless)


def _bundles(fabric: Fabric) -> list[str]:
    firsts = sorted({link_of(channels[0]) for channels in Replies(fabric).bundles.values()})
    cables = (fabric.links[link] for link in firsts)
    return [f"{k.a} - {k.b}" for k in cables if k.a in fabric.switches and k.b in fabric.switches]


def _slow_searches(config: Configuration) -> Iterator[str]:
    """One path of n takes n ports to find, and a router just above the leaves answers for each."""
    fabric, settings = config.fabric, config.settings

    def above(node: str) -> list[str]:
        return sorted({fabric.channels[out].dst for out in fabric.uplinks_of(node)})

    def paths_up(node: str) -> int:
        return sum(map(paths_up, above(node))) or 1

    leaf = max(fabric.hosts_at, key=lambda each: len(above(each)), default=None)
    if leaf is None or (paths := paths_up(leaf)) < 2:
        return
    routers = {router for each in fabric.hosts_at for router in above(each)}
    per_second, burst = HostLimit(settings.probe_replies_per_host).for_agents()
    seconds, setting = max(
        (len(fabric.hosts) * paths / len(routers) / settings.probe_replies_per_second, "second"),
        ((paths / len(above(leaf)) - burst) / per_second, "host"),
    )
    if seconds > settings.probe_wait:
        yield (
            f"A port for one path of {paths:,}, for every NIC at once, takes about "
            f"{format_seconds(math.ceil(seconds))} to find, which is past `probe_wait`. A "
            "scattered job of that size will take the best ports found by then. Raise "
            f"`probe_replies_per_{setting}` where the routers allow."
        )
