"""Which links may be used, from what the switches report and what operators ask."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hocket.diagnosis.links import UNROUTED
from hocket.diagnosis.ports import CarrierChanges
from hocket.topology.fabric import Fabric, link_of, reverse

LONGEST_HOLD_S = 60.0
_UNREACHED = "unreached: routers send no probe over it, so it or a link near it may have failed"
_AVOIDED = "unreached: routers send no echo over it, so it or its routing has failed"
_WITHDRAWN = "unreached: BGP carries no route over it, so it or its session has failed"

log = logging.getLogger(__name__)


class LinkHealth:
    """A switch that is away keeps its last report: a lost connection says nothing of its links."""

    def __init__(self, fabric: Fabric, on_change: Callable[[], None]) -> None:
        self.down: dict[int, str] = {}
        """Each link that is out of use, and why."""
        self.drained: frozenset[int] = frozenset()
        self.usable_bps: dict[int, float] = {}
        """The rate that jobs can count on, for each link where that is less than declared."""
        self.counted_bps: dict[int, float] = {}
        """Those of `usable_bps` that the switches' counters show."""
        self.healed: dict[int, str] = {}
        """Each link that healing keeps out of use, and why. It may also be down or drained."""
        self.shunned: frozenset[int] = frozenset()
        """Those of `down` that carry, or soon may, whatever the switches' own routing sends."""
        self.unseen = set(fabric.switches)
        """The switches that have not yet reported their ports, so that their links are unknown."""
        self._fabric = fabric
        self._on_change = on_change
        self._transit = {
            max(link.a, link.b, key=fabric.heights.__getitem__)
            for link in fabric.links
            if link.a in fabric.switches and link.b in fabric.switches
        }
        self._away = set(self._transit)
        self._dead_ends: set[int] = set()
        self._miswired: dict[int, str] = {}
        self._unreached: set[int] = set()
        self._avoided: frozenset[int] = frozenset()
        self._withdrawn: frozenset[int] = frozenset()
        self._unrouted: frozenset[int] = frozenset()
        self._without_echoes: frozenset[int] | None = None
        self._derated_bps: dict[int, float] = {}
        self._changes: dict[int, CarrierChanges] = {}
        self._held_until: dict[int, float] = {}

    def current_fabric(self) -> Fabric:
        fabric = self._fabric.with_rates(self.usable_bps) if self.usable_bps else self._fabric
        return fabric.with_down(self.down)

    def unknown(self) -> list[int]:
        """The links that routes may use, though a switch at one end has never reported them."""
        ends = {link_of(out) for switch in self.unseen for out in self._fabric.outgoing[switch]}
        return sorted(ends - self.down.keys())

    def flaps(self, now: float) -> dict[int, CarrierChanges]:
        """The links that flap, whether they are up or down at this moment, and are not drained."""
        self._changes = {k: seen for k, seen in self._changes.items() if not seen.is_over(now)}
        flaps = {link: seen for link, seen in self._changes.items() if seen.is_flapping(now)}
        return {link: seen for link, seen in flaps.items() if link not in self.drained}

    def has_failed(self, link: int) -> bool:
        """Whether it carries nothing, whatever Hocket wants of it."""
        has_carrier = self._dead_ends.isdisjoint((2 * link, 2 * link + 1))
        unrouted = self._avoided, self._withdrawn, self._unrouted
        return not has_carrier or any(link in each for each in unrouted)

    def unhealed(self) -> frozenset[int]:
        """The links that would be out of use with no healing."""
        return frozenset(self._reasons({}))

    def is_plugged(self, host: str) -> bool:
        return any(link_of(out) not in self.down for out in self._fabric.outgoing[host])

    def cut_off_hosts(self) -> set[str]:
        """The hosts that have no link in use."""
        links, hosts = self._fabric.links, self._fabric.hosts
        ends = (end for link in self.down for end in (links[link].a, links[link].b))
        return {end for end in ends if end in hosts and not self.is_plugged(end)}

    def on_ports(self, switch: str, ports: Mapping[int, bool | None], now: float) -> None:
        self.unseen.discard(switch)
        for out in self._fabric.outgoing[switch]:
            if (up := ports.get(self._fabric.channels[out].src_port, False)) is not None:
                self._on_end(out, up, now)
        self._update()

    def on_port(self, switch: str, port: int, up: bool, now: float) -> None:
        out = self._fabric.channel_at(switch, port)
        if out is not None:
            self._on_end(out, up, now)
            self._update()

    def on_cable(self, sent_into: int, switch: str, port: int) -> None:
        """A probe sent into a channel came in at this port."""
        channel = self._fabric.channels[sent_into]
        if (channel.dst, channel.dst_port) == (switch, port):
            if self._miswired.pop(link_of(sent_into), None):
                self._update()
        else:
            leads = f"{channel.src}:{channel.src_port} leads to {switch}:{port}"
            self._miswired.setdefault(link_of(sent_into), f"miswired: {leads}")
            self._update()

    def on_switch(self, switch: str, connected: bool) -> None:
        if connected:
            self._away.discard(switch)
        elif switch in self._transit:
            self._away.add(switch)
        self._update()

    def set_unreached(self, links: set[int]) -> None:
        """Name the links that routers are thought to avoid, where no switch reports its ports."""
        if links != self._unreached:
            self._unreached = links
            self._update()

    def set_avoided(
        self, links: frozenset[int], without_echoes: frozenset[int] | None, now: float
    ) -> None:
        """Echoes tell this better than the jobs' probes, which stand only where there are none."""
        self._note_unrouted(links | self._withdrawn, now)
        if (links, without_echoes) != (self._avoided, self._without_echoes):
            self._avoided, self._without_echoes = links, without_echoes
            self._update()

    def set_withdrawn(self, links: frozenset[int], now: float) -> None:
        """Name the links over which BGP carries no route."""
        self._note_unrouted(links | self._avoided, now)
        if links != self._withdrawn:
            self._withdrawn = links
            self._update()

    def set_unrouted(self, links: frozenset[int], now: float) -> None:
        """Name the links that are up, and over which no probe handed to routing has arrived."""
        for link in links ^ self._unrouted:
            self._note_change(link, link in links, now)
        self._unrouted = links
        self._update()

    def set_drained(self, links: Iterable[int]) -> None:
        self.drained = frozenset(links)
        self._update()

    def set_usable_rates(self, rates_bps: Mapping[int, float]) -> None:
        self.counted_bps = dict(rates_bps)
        self._update_rates()

    def set_healed(self, out_of_use: dict[int, str], derated_bps: dict[int, float]) -> None:
        if (out_of_use, derated_bps) != (self.healed, self._derated_bps):
            self.healed, self._derated_bps = out_of_use, derated_bps
            self._update()
            self._update_rates()

    def release_holds(self, now: float) -> None:
        if any(until <= now for until in self._held_until.values()):
            self._held_until = {k: until for k, until in self._held_until.items() if until > now}
            self._update()

    def to_document(self) -> dict[str, Any]:
        """Give what a restart must know, so that it undoes no repair before switches report."""

        def end(out: int) -> list[str | int]:
            return list(self._fabric.channels[out][:2])

        return {
            "unused": [end(2 * link) for link in sorted(self.down)],
            "dead": [end(out) for out in sorted(self._dead_ends)],
            "miswired": [[*end(2 * link), why] for link, why in sorted(self._miswired.items())],
        }

    def restore(self, document: Mapping[str, Any]) -> None:
        """Take in what `to_document` gave. A damaged document raises, and changes nothing."""

        def known(key: str) -> list[tuple[int, list[Any]]]:
            entries = document.get(key, ())
            found = ((self._fabric.channel_at(node, port), rest) for node, port, *rest in entries)
            return [(out, rest) for out, rest in found if out is not None]

        unused, dead = known("unused"), known("dead")
        self._miswired = {link_of(out): str(why) for out, (why,) in known("miswired")}
        self._dead_ends = {out for out, _ in dead}
        self.down |= {link_of(out): "down" for out, _ in unused}
        self._update()

    def _on_end(self, out: int, up: bool, now: float) -> None:
        link = link_of(out)
        was_dead = bool({out, reverse(out)} & self._dead_ends)
        if up:
            self._dead_ends.discard(out)
        else:
            self._dead_ends.add(out)
        is_dead = bool({out, reverse(out)} & self._dead_ends)
        if is_dead != was_dead:
            self._note_change(link, is_dead, now)

    def _note_unrouted(self, links: frozenset[int], now: float) -> None:
        """A failure that both BGP and the echoes show counts once."""
        for link in links ^ (self._avoided | self._withdrawn):
            self._note_change(link, link in links, now)

    def _note_change(self, link: int, is_dead: bool, now: float) -> None:
        """A link that fails again and again is held out of use for longer each time."""
        self._changes[link] = seen = self._changes.get(link, CarrierChanges()).with_more(1, 0, now)
        if not is_dead and seen.is_flapping(now):
            self._held_until[link] = now + min(2.0 ** (len(seen.times) // 2 - 1), LONGEST_HOLD_S)

    def _unprogrammed(self, down: Mapping[int, str]) -> str | None:
        """Find a switch that a recovered link could lead traffic to, and that is away."""
        outgoing = self._fabric.outgoing
        in_use = (
            name for name in self._away if any(link_of(out) not in down for out in outgoing[name])
        )
        return min(in_use, default=None)

    def _update_rates(self) -> None:
        rates_bps = dict(self.counted_bps)
        for link, rate_bps in self._derated_bps.items():
            rates_bps[link] = min(rate_bps, rates_bps.get(link, rate_bps))
        if rates_bps != self.usable_bps:
            self.usable_bps = rates_bps
            self._on_change()

    def _reasons(self, healed: Mapping[int, str]) -> dict[int, str]:
        """Where a link is out of use for several reasons, the later one here is given."""
        unwatched = self._unreached if self._without_echoes is None else self._without_echoes
        return {
            **dict.fromkeys(self._unreached.intersection(unwatched), _UNREACHED),
            **dict.fromkeys(self._avoided, _AVOIDED),
            **dict.fromkeys(self._held_until, "flapping"),
            **dict.fromkeys(self._unrouted, UNROUTED),
            **healed,
            **dict.fromkeys(self.drained, "drained"),
            **dict.fromkeys(self._withdrawn, _WITHDRAWN),
            **self._miswired,
            **{link_of(out): "down" for out in self._dead_ends},
        }

    def _update(self) -> None:
        down = self._reasons(self.healed)
        if (recovered := self.down.keys() - down.keys()) and (away := self._unprogrammed(down)):
            hosts, links = self._fabric.hosts, self._fabric.links
            for link in recovered:
                if links[link].a not in hosts and links[link].b not in hosts:
                    down[link] = f"up, and waits for {away} to connect or be drained"
        # A healed link that has lost its carrier may regain it, and draw traffic, at any moment.
        up = (link for link, why in down.items() if why in ("drained", "flapping", UNROUTED))
        shunned = frozenset((*up, *self.healed))
        if (down, shunned) == (self.down, self.shunned):
            return
        for link in down.keys() - self.down.keys():
            cable = self._fabric.links[link]
            log.warning("link %s is out of use: %s", cable, down[link], extra={"link": cable})
        for link in self.down.keys() - down.keys():
            cable = self._fabric.links[link]
            log.info("link %s is back in use", cable, extra={"link": cable})
        self.down, self.shunned = down, shunned
        self._on_change()
