"""Following hosts that were renamed while the controller was away.

Records name their hosts, so the store also keeps each host's address. A name that has left the
fabric, whose address now belongs to a name that is new to it, is the same host. A store that has
no addresses yet must be opened once with the old names.
"""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hocket.controller.store.base import Store, StoreError
from hocket.controller.store.records import SET_ASIDE_PREFIX, StoredRecords
from hocket.topology.fabric import Fabric

_KEY = "addresses"
_FIELDS_WITH_HOSTS = {"hosts", "host", "storage", "holdings", "flows", "unused", "dead", "miswired"}
_DRAINS_KEY = "drains"
_SHARE_PREFIX = "cluster/shares/"

Addresses = dict[str, list[str]]
"""The address and the server of each host."""

log = logging.getLogger(__name__)


async def open_records(store: Store, fabric: Fabric) -> StoredRecords:
    """Load the store, with its hosts named as the fabric now names them.

    It always writes, so that a store that takes no writes is known before any job is refused.
    """
    stored = StoredRecords(store, await store.load())
    now = {name: [host.address, host.server] for name, host in fabric.hosts.items()}
    before = stored.read(_KEY, _decode) or {}
    if renames := _renames(before, now):
        old, new = next(iter(renames.items()))
        log.warning("%d names have changed, such as %r to %r", len(renames), old, new)
        for key, text in list(stored.found.items()):
            if key != _KEY and not key.startswith(SET_ASIDE_PREFIX):
                stored.add_to_next_write(_with_renames(key, text, renames))
    # A host that has only left for a while may come back under another name.
    kept = {name: place for name, place in before.items() if name not in renames} | now
    with suppress(StoreError):
        stored.add_to_next_write({_KEY: json.dumps(kept)} if kept != before else {})
        await stored.write({"probe": None})
    return stored


def _decode(text: str) -> Addresses:
    return {name: [str(ip), str(server)] for name, (ip, server) in json.loads(text).items()}


def _renames(before: Addresses, now: Addresses) -> dict[str, str]:
    """The new name of each renamed host and server."""
    newcomers = {address: name for name, (address, _) in now.items() if name not in before}
    hosts = {
        name: newcomers[address]
        for name, (address, _) in before.items()
        if name not in now and address in newcomers
    }
    taken = {*now, *(server for _, server in now.values())}
    servers = {
        server: now[hosts.get(name, name)][1]
        for name, (_, server) in before.items()
        if server not in taken and hosts.get(name, name) in now
    }
    return servers | hosts


def _with_renames(key: str, text: str, renames: Mapping[str, str]) -> dict[str, str | None]:
    """The writes that bring one record up to date. A damaged one is left to its reader."""

    def renamed(value: Any, holds_hosts: bool) -> Any:
        if isinstance(value, dict):
            return {k: renamed(v, holds_hosts or k in _FIELDS_WITH_HOSTS) for k, v in value.items()}
        if isinstance(value, list):
            return [renamed(item, holds_hosts) for item in value]
        return renames.get(value, value) if holds_hosts and isinstance(value, str) else value

    try:
        old = json.loads(text)
        new = renamed(old, key == _DRAINS_KEY)
        if new == old:
            return {}
        if key == _DRAINS_KEY:  # The ends of a link are kept in order.
            new = list(map(sorted, new))
    except (ValueError, TypeError, RecursionError):
        return {}
    if key.startswith(_SHARE_PREFIX):
        node, _, name = key.removeprefix(_SHARE_PREFIX).rpartition("/")
        return {key: None, f"{_SHARE_PREFIX}{renames.get(node, node)}/{name}": json.dumps(new)}
    return {key: json.dumps(new)}
