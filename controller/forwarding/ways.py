"""Choosing the way of forwarding that the configuration names."""

from contextlib import AbstractAsyncContextManager

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.bgp.forwarding import open_bgp
from hocket.controller.forwarding.hosts.forwarding import open_hosts
from hocket.controller.forwarding.hybrid.forwarding import open_hybrid
from hocket.controller.forwarding.interface import StartForwarding
from hocket.controller.forwarding.openflow.forwarding import open_openflow


def open_forwarding(config: Configuration) -> AbstractAsyncContextManager[StartForwarding]:
    """Hold what a follower needs for a quick takeover, for one term and the wait before it."""
    way = config.settings.forwarding
    if way in ("observe", "hosts"):
        return open_hosts(config)

    if way == "bgp":
        return open_bgp(config)

    if way == "hybrid":
        return open_hybrid(config)

    return open_openflow(config)
