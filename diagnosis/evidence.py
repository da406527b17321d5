"""How the states and counters of ports come in, whichever way of forwarding is in use."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol


class PortReading(NamedTuple):
    """One port at one time. What a source cannot see is None."""

    received_bytes: int
    sent_bytes: int
    is_up: bool | None = None


class PortSource(Protocol):
    """Something that can read the ports of some switches or hosts."""

    @property
    def nodes(self) -> Collection[str]:
        """The switches and hosts that it reads."""

    async def read_ports(self, node: str) -> Mapping[int, PortReading]:
        """Read a node's ports, by number. A node that is out of reach raises ConnectionError."""

    def refresh_s(self, node: str) -> float:
        """How long a node's counters stand still, or 0 unless they have been found slow."""


class PortStates(Protocol):
    """Where ports' states go. A source that hears of a change tells it without being read."""

    def on_ports(self, node: str, ports: Mapping[int, bool | None], now: float) -> None:
        """Take a node's whole list of ports. One that it lacks is down, and None is no news."""

    def on_port(self, node: str, port: int, up: bool, now: float) -> None: ...
