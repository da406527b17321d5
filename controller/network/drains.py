"""Taking links and switches out of use, and keeping new jobs off hosts, on an operator's word."""

import asyncio
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from hocket.controller.network.links import LinkHealth
from hocket.controller.store.records import StoredRecords
from hocket.controller.workers import WorkerPool
from hocket.diagnosis.links import fault_kind
from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.hostlists import expand
from hocket.topology.fabric import Fabric, link_of
from hocket.topology.naming import resolve_links, resolve_nics
from hocket.topology.partitions import parting

_KEY = "drains"
_WHAT_TO_NAME = "name the two ends of a link, or ports, switches, hosts and servers"

Target = tuple[str, ...]
"""A host, a switch, the two ends of a link in sorted order, or a port of one parallel cable."""


class PartitionError(InputError):
    """A drain would part hosts that are in service."""


@dataclass(frozen=True)
class DrainChange:
    """What a drain or its undoing would do."""

    links: int
    hosts: tuple[str, ...]
    down: frozenset[int]
    """All the links that would then be out of use."""


def targets_named(fabric: Fabric, names: Sequence[str], drained: Collection[Target]) -> set[Target]:
    """Read the two ends of a link, or any number of ports, switches, hosts, servers and ranges."""
    whole = tuple(sorted(names))
    is_link = len(names) == 2 and fabric.links_between(*names)
    if is_link or whole in drained:  # What is drained may have left the fabric since.
        return {whole}
    if len(names) == 2 and any(_is_port(fabric, name) for name in names):
        with suppress(InputError):  # They are not the ends of one link, so each stands alone.
            return {_cable(fabric, link, drained) for link in resolve_links(fabric, names)}
    targets: set[Target] = set()
    for item in names:
        is_one_name = item in fabric.outgoing or item in fabric.nics_by_server
        for name in [item] if is_one_name else expand(item):
            if name in fabric.switches or (name,) in drained:
                targets.add((name,))
                continue
            if _is_port(fabric, name):
                targets.update(_cable(fabric, k, drained) for k in resolve_links(fabric, [name]))
                continue
            try:
                targets.update((host,) for host in resolve_nics(fabric, name))
            except FieldError:
                hint = suggest(name[:80], (*fabric.outgoing, *fabric.nics_by_server))
                raise InputError(f"the fabric has no {name[:80]!r}{hint}") from None
    if not targets:
        raise InputError(_WHAT_TO_NAME)
    return targets


def _is_port(fabric: Fabric, name: str) -> bool:
    """A NIC may have a colon in its name too, as in `server0:leaf3`."""
    with suppress(FieldError):
        return not resolve_nics(fabric, name)
    return ":" in name and name not in fabric.switches and "[" not in name


def _cable(fabric: Fabric, link: int, drained: Collection[Target]) -> Target:
    """A cable has one target, whichever of its ports is named, and by number or by name."""
    cable = fabric.links[link]
    for target in drained:
        with suppress(InputError):
            if ":" in target[0] and links_of(fabric, target) == [link]:
                return target
    if len(fabric.links_between(cable.a, cable.b)) == 1:
        return tuple(sorted((cable.a, cable.b)))
    return (fabric.port_label(2 * link + (cable.a in fabric.hosts)),)


def links_of(fabric: Fabric, target: Target) -> list[int]:
    """The links that a drain takes out of use. A host keeps its own, for the job that it runs."""
    if len(target) == 1 and _is_port(fabric, target[0]):
        return resolve_links(fabric, target)
    for node in target:
        if node not in fabric.outgoing:
            raise InputError(f"the fabric has no {node!r}{suggest(node, fabric.outgoing)}")
    if len(target) == 1:
        leaving = fabric.outgoing[target[0]] if target[0] in fabric.switches else ()
        return [link_of(out) for out in leaving if fabric.channels[out].dst in fabric.switches]
    if len(target) != 2 or not (links := fabric.links_between(*target)):
        raise InputError(_WHAT_TO_NAME)
    return links


@dataclass(eq=False)
class Drains:
    """The drained targets, which are stored and outlast a restart."""

    _fabric: Fabric
    _health: LinkHealth
    _stored: StoredRecords
    _workers: WorkerPool
    _on_change: Callable[[], None]
    _release: Callable[[Collection[int]], None]
    """Ends the healing of links that an operator puts back in use."""

    def __post_init__(self) -> None:
        self.targets: frozenset[Target] = frozenset()
        self.hosts: frozenset[str] = frozenset()
        """The hosts that take no new job."""
        self._lock = asyncio.Lock()

    def restore(self) -> None:
        self._adopt(self._stored.read(_KEY, _decode) or frozenset())

    def out_of_service(self) -> set[str]:
        """The hosts that no new work may be put on."""
        return self._health.cut_off_hosts() | self.hosts

    async def check(
        self, targets: set[Target], drained: bool, busy_hosts: Collection[str]
    ) -> DrainChange:
        """Refuse to part two hosts that are in service, or that still run a job."""
        links, down = self._links(targets), frozenset(self._health.down)
        hosts = tuple(sorted(self._hosts(targets)))
        if not drained:
            if targets.isdisjoint(self.targets) and links.isdisjoint(self._health.healed):
                raise InputError(f"{' - '.join(min(targets))} is not drained")
            released = links - self._links(self.targets - targets)
            kinds = {link: fault_kind(self._health.down[link]) for link in released & down}
            freed = {link for link, kind in kinds.items() if kind in ("drained", "healed")}
            return DrainChange(len(links), hosts, down - freed)
        if links:
            idle = self.hosts.union(hosts).difference(busy_hosts)
            arguments = self._fabric.with_down(down), links, set(busy_hosts), idle
            if parted := await self._workers.call(parting, *arguments):
                raise PartitionError(f"that would leave {parted}")
        return DrainChange(len(links), hosts, down | links)

    async def change(self, targets: set[Target], drained: bool, busy: Collection[str]) -> None:
        async def transact() -> None:
            async with self._lock:
                await self.check(targets, drained, busy)
                after = self.targets | targets if drained else self.targets - targets
                await self._stored.write({_KEY: json.dumps(sorted(after))})
                self._adopt(after)
                if not drained:
                    self._release(self._links(targets))

        await asyncio.shield(transact())

    def _adopt(self, targets: frozenset[Target]) -> None:
        self.targets, self.hosts = targets, self._hosts(targets)
        self._health.set_drained(self._links(targets))
        self._on_change()

    def _hosts(self, targets: Iterable[Target]) -> frozenset[str]:
        nodes = (target[0] for target in targets if len(target) == 1)
        return frozenset(node for node in nodes if node in self._fabric.hosts)

    def _links(self, targets: Iterable[Target]) -> set[int]:
        links: set[int] = set()
        for target in targets:
            with suppress(InputError):  # It has left the fabric, and stays drained for its return.
                links.update(links_of(self._fabric, target))
        return links


def _decode(text: str) -> frozenset[Target]:
    targets = json.loads(text)
    if not all(isinstance(t, list) and t and all(isinstance(n, str) for n in t) for t in targets):
        raise ValueError("a drained target is not a list of names")
    return frozenset(map(tuple, targets))
