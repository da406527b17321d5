"""Which links may be used, from what the switches report and what operators ask."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hocket.topology.fabric import Fabric

FLAP_WINDOW_S = 120.0
LONGEST_HOLD_S = 60.0

log = logging.getLogger(__name__)


class LinkHealth:
    """A switch that is away keeps its last report: a lost connection says nothing of its links."""

    def __init__(self, fabric: Fabric, on_change: Callable[[], None]) -> None:
        self.down: dict[int, str] = {}
        """Each link that is out of use, and why."""
        self.drained: frozenset[int] = frozenset()
        self.usable_bps: dict[int, float] = {}
        """Links of which jobs can count on less than the declared rate."""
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
        self._failures: dict[int, list[float]] = {}
        self._held_until: dict[int, float] = {}

    def current_fabric(self) -> Fabric:
        fabric = self._fabric.with_rates(self.usable_bps) if self.usable_bps else self._fabric
        return fabric.with_down(self.down)

    def see_ports(self, switch: str, ports: Mapping[int, bool], now: float) -> None:
        """A switch's whole list of ports; one that it lacks is down."""
        for out in self._fabric.outgoing[switch]:
            self._see_end(out, ports.get(self._fabric.channels[out].src_port, False), now)
        self._update()

    def see_port(self, switch: str, port: int, up: bool, now: float) -> None:
        out = self._fabric.channel_at(switch, port)
        if out is not None:
            self._see_end(out, up, now)
            self._update()

    def see_cable(self, sent_into: int, switch: str, port: int) -> None:
        """A probe sent into a channel came in at this port."""
        channel = self._fabric.channels[sent_into]
        if (channel.dst, channel.dst_port) == (switch, port):
            if self._miswired.pop(sent_into // 2, None):
                self._update()
        else:
            leads = f"{channel.src}:{channel.src_port} leads to {switch}:{port}"
            self._miswired.setdefault(sent_into // 2, f"miswired: {leads}")
            self._update()

    def see_switch(self, switch: str, connected: bool) -> None:
        if connected:
            self._away.discard(switch)
        elif switch in self._transit:
            self._away.add(switch)
        self._update()

    def set_drained(self, links: Iterable[int]) -> None:
        self.drained = frozenset(links)
        self._update()

    def set_usable_rates(self, rates_bps: Mapping[int, float]) -> None:
        if rates_bps != self.usable_bps:
            self.usable_bps = dict(rates_bps)
            self._on_change()

    def release_holds(self, now: float) -> None:
        if any(until <= now for until in self._held_until.values()):
            self._held_until = {k: until for k, until in self._held_until.items() if until > now}
            self._update()

    def to_document(self) -> dict[str, Any]:
        """What a restart must know, lest it undo a repair before the switches have reported."""

        def end(out: int) -> list[str | int]:
            return list(self._fabric.channels[out][:2])

        return {
            "unused": [end(2 * link) for link in sorted(self.down)],
            "dead": [end(out) for out in sorted(self._dead_ends)],
            "miswired": [[*end(2 * link), why] for link, why in sorted(self._miswired.items())],
        }

    def restore(self, document: Mapping[str, Any]) -> None:
        for node, port in document.get("unused", ()):
            if (out := self._fabric.channel_at(node, port)) is not None:
                self.down[out // 2] = "down"
        for node, port in document.get("dead", ()):
            if (out := self._fabric.channel_at(node, port)) is not None:
                self._dead_ends.add(out)
        for node, port, why in document.get("miswired", ()):
            if (out := self._fabric.channel_at(node, port)) is not None:
                self._miswired[out // 2] = why
        self._update()

    def _see_end(self, out: int, up: bool, now: float) -> None:
        link = out // 2
        was_dead = bool({out, out ^ 1} & self._dead_ends)
        if up:
            self._dead_ends.discard(out)
        else:
            self._dead_ends.add(out)
        is_dead = bool({out, out ^ 1} & self._dead_ends)
        if is_dead and not was_dead:
            recent = [at for at in self._failures.get(link, ()) if now - at < FLAP_WINDOW_S]
            self._failures[link] = [*recent[-8:], now]
        elif was_dead and not is_dead and (repeats := len(self._failures.get(link, ())) - 1) > 0:
            self._held_until[link] = now + min(2.0**repeats, LONGEST_HOLD_S)

    def _unprogrammed(self, down: Mapping[int, str]) -> str | None:
        """A switch that a recovered link could lead traffic to, and that cannot be told of it."""
        outgoing = self._fabric.outgoing
        in_use = (
            name for name in self._away if any(out // 2 not in down for out in outgoing[name])
        )
        return min(in_use, default=None)

    def _update(self) -> None:
        down = {
            **dict.fromkeys(self._held_until, "flapping"),
            **dict.fromkeys(self.drained, "drained"),
            **self._miswired,
            **{out // 2: "down" for out in self._dead_ends},
        }
        if (recovered := self.down.keys() - down.keys()) and (away := self._unprogrammed(down)):
            hosts, links = self._fabric.hosts, self._fabric.links
            for link in recovered:
                if links[link].a not in hosts and links[link].b not in hosts:
                    down[link] = f"up, and waits for {away} to connect or be drained"
        if down == self.down:
            return
        for link in down.keys() - self.down.keys():
            cable = self._fabric.links[link]
            log.warning("link %s is out of use: %s", cable, down[link], extra={"link": cable})
        for link in self.down.keys() - down.keys():
            cable = self._fabric.links[link]
            log.info("link %s is back in use", cable, extra={"link": cable})
        self.down = down
        self._on_change()
