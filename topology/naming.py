"""From the names that a user types to the hosts and links of a fabric."""

from collections.abc import Sequence

from hocket.formats.errors import FieldError, InputError, Location, suggest
from hocket.formats.hostlists import MAX_NAMES, expand_in_order
from hocket.topology.fabric import Fabric, link_of


def resolve_hosts(fabric: Fabric, names: str | Sequence[str]) -> tuple[str, ...]:
    """The host of each rank, from hosts, servers and ranges such as `server[0-31]`, in order.

    A server stands for the nearest NIC of each of its GPUs, so a NIC that GPUs share comes once for
    each. A `FieldError` gives the index of a bad name, where `names` is a list.
    """
    return _resolve(fabric, names, every_nic=False)


def resolve_nics(fabric: Fabric, names: str | Sequence[str]) -> tuple[str, ...]:
    """As `resolve_hosts`, but a server stands for all its NICs, as when it is drained or busy."""
    return tuple(dict.fromkeys(_resolve(fabric, names, every_nic=True)))


def resolve_links(fabric: Fabric, names: Sequence[str]) -> list[int]:
    """The links of one switch, host or server, the link at `NODE:PORT`, or those of two ends."""
    if len(names) not in (1, 2):
        raise InputError("name one switch, host or server, or the two ends of a link")
    links = set.intersection(*({link_of(out) for out in _leaving(fabric, name)} for name in names))
    if not links:
        raise InputError(f"no link joins {' and '.join(map(repr, names))}")
    return sorted(links)


def resolve_channels(fabric: Fabric, names: Sequence[str]) -> Sequence[int]:
    """Both directions of the links that `resolve_links` gives, or with no names, all channels."""
    if not names:
        return range(len(fabric.channels))
    return [2 * link + way for link in resolve_links(fabric, names) for way in (0, 1)]


def _leaving(fabric: Fabric, name: str) -> list[int]:
    if name in fabric.outgoing:
        return fabric.outgoing[name]
    if name in fabric.nics_by_server:
        return [out for nic in fabric.nics_by_server[name] for out in fabric.outgoing[nic]]
    node, _, port = name.rpartition(":")
    # A port's own name may have a colon, as Juniper's breakouts do.
    if node not in fabric.outgoing:
        node, _, port = name.partition(":")
    if node not in fabric.outgoing and node not in fabric.nics_by_server:
        hint = suggest(name[:80], (*fabric.outgoing, *fabric.nics_by_server))
        raise InputError(f"the fabric has no {name[:80]!r}{hint}")
    leaving = _leaving(fabric, node)
    found = [out for out in leaving if str(fabric.channels[out].src_port) == port]
    found = found or [out for out in leaving if fabric.port_name(out) == port]
    if not found:
        raise InputError(f"{node!r} has no link at port {port[:20]!r}")
    return found


def _resolve(fabric: Fabric, names: str | Sequence[str], every_nic: bool) -> tuple[str, ...]:
    items: list[tuple[Location, str]] = (
        [((), names)] if isinstance(names, str) else [((i,), name) for i, name in enumerate(names)]
    )
    hosts: list[str] = []
    for location, item in items:
        try:
            is_one_name = item in fabric.hosts or item in fabric.nics_by_server
            for name in [item] if is_one_name else expand_in_order(item) or [item]:
                hosts += _hosts_named(fabric, name, every_nic)
                if len(hosts) > MAX_NAMES:
                    raise InputError(f"names more than {MAX_NAMES:,} hosts")
        except InputError as error:
            raise FieldError(location, str(error)) from None
    return tuple(hosts)


def _hosts_named(fabric: Fabric, name: str, every_nic: bool) -> Sequence[str]:
    if name in fabric.hosts:
        return (name,)
    if name in fabric.servers and not every_nic:
        return fabric.servers[name].rank_hosts
    if name in fabric.nics_by_server:
        return fabric.nics_by_server[name]
    # Files of format 1 may name a NIC, or one port of it, by the switch that it leads to.
    node, _, switch = name.rpartition(":")
    for nic in [node] if node in fabric.hosts else fabric.nics_by_server.get(node, ()):
        if switch in fabric.edges_of(nic):
            return (nic,)
    hint = suggest(name, (*fabric.hosts, *fabric.nics_by_server))
    raise InputError(f"the fabric has no host {name!r}{hint}")
