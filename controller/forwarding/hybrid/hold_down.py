"""Which links of a routed fabric a pin may use."""

from collections.abc import Mapping

from hocket.controller.forwarding.interface import Links
from hocket.diagnosis.links import fault_kind
from hocket.topology.fabric import Fabric, link_of


class HoldDown:
    """These `PortStates` pass a port on as up only when routing can be expected to use it.

    A link has a carrier before its BGP session has routes, and a pin that came back at once would
    lead to a router that cannot yet forward. A link that probes find dead counts as down.
    """

    def __init__(self, fabric: Fabric, links: Links, settle_s: float) -> None:
        self._fabric = fabric
        self._links = links
        self._settle_s = settle_s
        self._dark: set[tuple[str, int]] = set()
        self._silent: set[tuple[str, int]] = set()
        self._settled_at: dict[tuple[str, int], float] = {}
        self._unrouted_until: dict[int, float] = {}

    def on_ports(self, switch: str, ports: Mapping[int, bool | None], now: float) -> None:
        for port, up in ports.items():
            (self._dark.discard if up else self._dark.add)((switch, port))
            self._silent.discard((switch, port))
        self._links.on_ports(switch, {p: self._is_usable(switch, p, now) for p in ports}, now)

    def on_port(self, switch: str, port: int, up: bool, now: float) -> None:
        (self._dark.discard if up else self._dark.add)((switch, port))
        self._pass_on(switch, port, now)

    def on_next_hop(self, switch: str, port: int, answers: bool, now: float) -> None:
        if answers == ((switch, port) in self._silent):
            (self._silent.discard if answers else self._silent.add)((switch, port))
            self._pass_on(switch, port, now)
        elif (switch, port) in self._settled_at and self._settled_at[switch, port] <= now:
            self._pass_on(switch, port, now)

    def on_routing(self, link: int, is_routed: bool, now: float) -> None:
        """A black hole swallows the checks too, so routing may in fact still use the link."""
        until, was_out = self._unrouted_until, link in self._unrouted_until
        if not is_routed:
            until[link] = now + self._settle_s
        # A healed link waits for its echoes instead.
        elif was_out and (now >= until[link] or fault_kind(self._links.down[link]) == "healed"):
            del until[link]
        if was_out != (link in until):
            self._links.set_unrouted(frozenset(until), now)

    def _pass_on(self, switch: str, port: int, now: float) -> None:
        self._links.on_port(switch, port, self._is_usable(switch, port, now), now)

    def _is_usable(self, switch: str, port: int, now: float) -> bool:
        end, out = (switch, port), self._fabric.channel_at(switch, port)
        is_live = end not in self._dark and end not in self._silent
        if is_live and out is not None and self._fabric.channels[out].dst in self._fabric.switches:
            was_down = self._links.down.get(link_of(out)) == "down"
            if was_down and now < self._settled_at.setdefault(end, now + self._settle_s):
                return False
        self._settled_at.pop(end, None)
        return is_live
