"""Choosing the way of forwarding that the configuration names."""

from contextlib import AbstractAsyncContextManager

from hocket.controller.forwarding.interface import StartForwarding
from hocket.controller.forwarding.openflow.forwarding import open_openflow
from hocket.controller.settings import Configuration


def open_forwarding(config: Configuration) -> AbstractAsyncContextManager[StartForwarding]:
    """Hold what a follower needs for a quick takeover, for one term and the wait before it."""
    return open_openflow(config)
