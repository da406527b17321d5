"""A model of converged BGP, which obeys the access lists in the lines that switches are given.

Each switch has an AS of its own and passes every route on, so the fabric's own routes may turn
down and up again. That is where a host route could most easily close a loop.
"""

import re
from collections import defaultdict
from functools import cache
from ipaddress import IPv4Address

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.switch_lines import SwitchLines
from hocket.controller.settings import Settings
from hocket.topology.fabric import link_of, reverse


class ModelFabric:
    """Its interfaces are named after their channels."""

    def __init__(self, fabric):
        self.fabric, self.beacons = fabric, Beacons(fabric, Settings().bgp_beacons)
        lines = SwitchLines(self.beacons, Settings(), ["192.0.2.1"], None, "port{}".format)
        self._filters, self._origins = {}, defaultdict(list)
        for switch in fabric.switches:
            self._read(switch, "\n".join(lines.setup(switch)))
        self._resolve = cache(self._resolve)

    def own_hops(self, switch, host, cut):
        return self._resolve(host, cut).get(switch, ())

    def beacon_hops(self, switch, beacon, cut):
        return self._resolve(beacon, cut).get(switch, ())

    def walks(self, switch, host, routes, cut, path=()):
        """Each way that a packet can go, as channels. `routes` gives beacons by switch and host."""
        if switch == host:
            yield "delivered", path
            return
        if any(self.fabric.channels[hop].src == switch for hop in path):
            yield "looped", path
            return
        beacons = routes.get((switch, host), ())
        hops = [hop for beacon in beacons for hop in self.beacon_hops(switch, beacon, cut)]
        if not (hops := hops or self.own_hops(switch, host, cut)):
            yield "dropped", path
        for hop in hops:
            yield from self.walks(self.fabric.channels[hop].dst, host, routes, cut, (*path, hop))

    def _read(self, switch, text):
        lists = defaultdict(list)
        for name, verdict, match in re.findall(
            r"^access-list (\S+) seq \d+ (\w+) (.*)", text, re.M
        ):
            words = match.replace("any", "0.0.0.0 255.255.255.255").split()
            lists[name].append((verdict, *(int(IPv4Address(word)) for word in words)))
        for out, name, way in re.findall(r"neighbor port(\d+) distribute-list (\S+) (\w+)", text):
            self._filters[int(out), way] = lists[name]
        for address, port in re.findall(r"ip route (\S+)/32 (?:blackhole|port(\d+))", text):
            assert f"network {address}/32" in text
            self._origins[int(IPv4Address(address))].append((switch, int(port) if port else None))

    def _passes(self, prefix, out, way):
        entries = self._filters.get((out, way)) if isinstance(prefix, int) else None
        if entries is None:
            return True
        matching = (verdict for verdict, first, wild in entries if prefix & ~wild == first)
        return next(matching, "deny") == "permit"

    def _resolve(self, prefix, cut):
        """Each switch's next hops, for a beacon's address or a host's name."""
        fabric, hops = self.fabric, defaultdict(list)
        origins = self._origins.get(prefix) or [
            (fabric.channels[out].dst, reverse(out)) for out in fabric.outgoing.get(prefix, ())
        ]
        for switch, out in origins:
            if out is None or link_of(out) not in cut:
                hops[switch] += [] if out is None else [out]
        latest = list(hops)
        while latest:
            heard = defaultdict(list)
            for out in (out for switch in latest for out in fabric.outgoing[switch]):
                listener = fabric.channels[out].dst
                is_new = listener in fabric.switches and listener not in hops
                is_let = self._passes(prefix, out, "out") and self._passes(prefix, out ^ 1, "in")
                if is_new and is_let and link_of(out) not in cut:
                    heard[listener].append(reverse(out))
            hops |= heard
            latest = list(heard)
        return hops
