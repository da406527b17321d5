"""Taking links, switches and hosts out of use on an operator's word."""

import asyncio
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import permutations

from hocket.controller.network.links import LinkHealth
from hocket.controller.store.base import Store
from hocket.formats.errors import InputError, suggest
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Paths

_KEY = "drains"

Target = tuple[str, ...]
"""A host, a switch, or the two ends of a link in sorted order."""


class PartitionError(InputError):
    pass


def links_of(fabric: Fabric, target: Target) -> list[int]:
    for node in target:
        if node not in fabric.outgoing:
            raise InputError(f"the fabric has no {node!r}{suggest(node, fabric.outgoing)}")
    if len(target) == 1:
        (node,) = target
        leaving = fabric.outgoing[node]
        return [out // 2 for out in leaving if fabric.channels[out].dst in fabric.switches]
    if len(target) != 2 or not (links := fabric.links_between(*target)):
        raise InputError("name a host, a switch, or the two ends of a link")
    return links


class Drains:
    def __init__(
        self, fabric: Fabric, links: LinkHealth, store: Store, stored: Mapping[str, str]
    ) -> None:
        self.targets: frozenset[Target] = frozenset(map(tuple, json.loads(stored.get(_KEY, "[]"))))
        self._fabric = fabric
        self._health = links
        self._store = store
        self._lock = asyncio.Lock()
        self._health.set_drained(self._links(self.targets))

    async def check(self, target: Target, drained: bool, busy_hosts: Collection[str]) -> None:
        """Refuse to part two hosts that are in service, or that still run a job."""
        links = set(links_of(self._fabric, target))
        if not drained:
            if target not in self.targets:
                raise InputError(f"{' - '.join(target)} is not drained")
            return
        now = self._fabric.with_down(self._health.down)
        unused = links | self._health.drained
        in_service = (
            host
            for host in self._fabric.hosts
            if host in busy_hosts or self._fabric.outgoing[host][0] // 2 not in unused
        )
        edges = sorted(set(map(self._fabric.edge_of, in_service)))
        if parted := await asyncio.to_thread(_parted, now, now.with_down(now.down | links), edges):
            raise PartitionError(f"that would leave no path from {parted[0]} to {parted[1]}")

    async def change(self, target: Target, drained: bool, busy_hosts: Collection[str]) -> None:
        async def transact() -> None:
            async with self._lock:
                await self.check(target, drained, busy_hosts)
                targets = self.targets | {target} if drained else self.targets - {target}
                await self._store.write({_KEY: json.dumps(sorted(targets))})
                self.targets = targets
                self._health.set_drained(self._links(targets))

        await asyncio.shield(transact())

    def _links(self, targets: Iterable[Target]) -> set[int]:
        links: set[int] = set()
        for target in targets:
            with suppress(InputError):  # It has left the fabric, and stays drained for its return.
                links.update(links_of(self._fabric, target))
        return links


def _parted(before: Fabric, after: Fabric, edges: list[str]) -> tuple[str, str] | None:
    was, will = Paths(before), Paths(after)
    for pair in permutations(edges, 2):
        if not will.next_channels(*pair) and was.next_channels(*pair):
            return pair
    return None
