"""Regular fabrics, from a few numbers."""

from abc import abstractmethod
from dataclasses import replace
from itertools import product
from typing import Annotated

from pydantic import Field

from hocket.formats.errors import FieldError
from hocket.formats.schema import Name, Rate, Version
from hocket.topology.fabric import Fabric
from hocket.topology.server_entries import EveryServer, ServerEntry
from hocket.topology.wiring import MAX_HOSTS, MAX_LINKS, Cable, Endpoint, wire, with_hardware

Count = Annotated[int, Field(ge=1, le=4096)]


class Generator(EveryServer):
    version: Version = 1
    """The file is written in this version of the format."""
    kind: str = ""
    """This names the generator."""
    link_rate: Rate = 100e9
    """Every link runs at this rate."""
    uplink_rate: Rate | None = None
    """The links between switches run at this rate, in place of `link_rate`."""
    parallel_links: Count = 1
    """Two switches that are joined have this many links between them."""
    rails: Count = 1
    """A server has this many NICs. Servers are named `server0`, `server1` and so on, and hosts
    `h0`, `h1` and so on, server by server."""
    rail_optimized: bool = True
    """Each of a server's NICs is on an edge switch of its own. If this is false, they are all on
    one."""
    dual_tor: bool = False
    """Each edge switch becomes two, such as `l0a` and `l0b`, and each has all the uplinks. A NIC
    has a port of `link_rate` on both."""
    dual_plane: bool = False
    """This is as `dual_tor`, but every switch is doubled, and the planes `a` and `b` are not
    joined."""
    storage_hosts: Annotated[int, Field(ge=0, le=4096)] = 0
    """This many hosts, named `storage0` and so on, are dealt out over the edge switches."""
    storage_rate: Rate | None = None
    """The storage hosts' links run at this rate."""
    missing: tuple[tuple[Name, Name], ...] = ()
    """These links are left out, as in `[[e0-0, a0-1]]`."""

    @abstractmethod
    def counts(self) -> tuple[int, int]:
        """Hosts and switch pairs, known without building either."""

    @abstractmethod
    def edges(self) -> list[str]: ...

    @abstractmethod
    def switch_pairs(self) -> list[tuple[str, str]]: ...

    def build(self) -> Fabric:
        if self.dual_tor and self.dual_plane:
            raise FieldError(("dual_plane",), "has two ToRs already, so leave out `dual_tor`")
        hosts, pairs = self.counts()
        nics = hosts + self.storage_hosts
        if nics > MAX_HOSTS or (nics + pairs * self.parallel_links) * len(self._sides) > MAX_LINKS:
            raise FieldError((), f"larger than {MAX_HOSTS:,} hosts or {MAX_LINKS:,} links")
        edges = self.edges()
        per_edge = hosts // len(edges)
        if self.rail_optimized and len(edges) % self.rails:
            raise FieldError(("rails",), f"must divide the number of edge switches, {len(edges)}")
        if not self.rail_optimized and per_edge % self.rails:
            raise FieldError(("rails",), f"must divide the {per_edge} hosts of an edge switch")
        has_servers = "rails" in self.model_fields_set or (self.gpus_per_server or 1) > 1
        endpoints, cables = [], []
        for index in range(hosts):
            server, rail = divmod(index, self.rails)
            on_rail = server // per_edge * self.rails + rail
            name, edge = f"h{index}", edges[on_rail if self.rail_optimized else index // per_edge]
            endpoints.append(Endpoint(name, server=f"server{server}" if has_servers else name))
            cables += [Cable(name, edge + side, self.link_rate) for side in self._sides]
        inside = self.server_keys()
        servers = (each.server for each in endpoints if each.server and inside)
        hardware = dict.fromkeys(servers, ServerEntry(**inside))
        cables += self._switch_cables(set(edges))
        # Storage comes last, so that adding it changes no other port.
        for index in range(self.storage_hosts):
            name, edge = f"storage{index}", edges[index % len(edges)]
            endpoints.append(Endpoint(name, role="storage"))
            rate_bps = self.storage_rate or self.link_rate
            cables += [Cable(name, edge + side, rate_bps) for side in self._sides]
        return with_hardware(self._without_missing(wire(endpoints, cables)), hardware)

    @property
    def _sides(self) -> tuple[str, ...]:
        """The endings of the names of the two switches that stand in the place of one."""
        return ("a", "b") if self.dual_tor or self.dual_plane else ("",)

    def _switch_cables(self, edges: set[str]) -> list[Cable]:
        """Dual ToR doubles the edge switches, and dual plane doubles every switch."""

        def named(switch: str, side: str) -> str:
            return switch + side if self.dual_plane or switch in edges else switch

        rate_bps = self.uplink_rate or self.link_rate
        return [
            Cable(named(a, side), named(b, side), rate_bps)
            for a, b in self.switch_pairs()
            for side in self._sides
            for _ in range(self.parallel_links)
        ]

    def _without_missing(self, fabric: Fabric) -> Fabric:
        """Removed after wiring, so that the other links keep their ports."""
        gone: set[int] = set()
        for index, (a, b) in enumerate(self.missing):
            present = [link for link in fabric.links_between(a, b) if link not in gone]
            if not present or a in fabric.hosts or b in fabric.hosts:
                raise FieldError(("missing", index), f"no link joins switches {a!r} and {b!r}")
            gone.add(present[-1])
        links = tuple(link for index, link in enumerate(fabric.links) if index not in gone)
        return replace(fabric, links=links)


class FatTree(Generator):
    """A k-ary fat-tree, whose switches are named like `e0-0`, `a0-0` and `c0`."""

    k: Annotated[int, Field(ge=2, le=128, multiple_of=2)]
    """The tree has this many pods, and a switch this many ports."""
    hosts_per_edge: Count | None = None
    """An edge switch has this many hosts, by default k/2. More make the tree tapered."""

    def counts(self) -> tuple[int, int]:
        half = self.k // 2
        return self.k * half * (self.hosts_per_edge or half), 2 * self.k * half * half

    def edges(self) -> list[str]:
        return [f"e{pod}-{i}" for pod, i in product(range(self.k), range(self.k // 2))]

    def switch_pairs(self) -> list[tuple[str, str]]:
        half = self.k // 2
        places = list(product(range(self.k), range(half), range(half)))
        lower = [(f"e{pod}-{i}", f"a{pod}-{j}") for pod, i, j in places]
        return lower + [(f"a{pod}-{i}", f"c{i * half + j}") for pod, i, j in places]


class LeafSpine(Generator):
    """Leaves, named like `l0`, that are each joined to every spine, named like `s0`."""

    leaves: Count
    """The fabric has this many leaves."""
    spines: Annotated[int, Field(ge=0, le=4096)]
    """The fabric has this many spines. With none, each leaf is a rail of its own."""
    hosts_per_leaf: Count
    """A leaf has this many hosts."""

    def counts(self) -> tuple[int, int]:
        return self.leaves * self.hosts_per_leaf, self.leaves * self.spines

    def edges(self) -> list[str]:
        return [f"l{i}" for i in range(self.leaves)]

    def switch_pairs(self) -> list[tuple[str, str]]:
        return [(leaf, f"s{j}") for leaf in self.edges() for j in range(self.spines)]


GENERATORS: dict[str, type[Generator]] = {"fat-tree": FatTree, "leaf-spine": LeafSpine}
