"""How the states and counters of ports come in, whichever way of forwarding is in use."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class PortReading(NamedTuple):
    """One port at one time. What a source cannot see is None."""

    received_bytes: int | None
    sent_bytes: int
    is_up: bool | None = None
    counted_at: float | None = None
    """When the counters were read, for a source that gives them second-hand and late."""


@dataclass(frozen=True, slots=True)
class PortSignals:
    """One port's health at one time. Events are rates a second, and None is unknown."""

    errors: float | None = None
    """Frames that arrived damaged."""
    discards: float | None = None
    """Packets that found no room: at a switch on their way out, and at a NIC on their way in."""
    ecn_marks: float | None = None
    """Packets that a switch marked on their way out, or that reached a NIC marked."""
    pauses: float | None = None
    """Frames that told the port to stop sending."""
    retransmits: float | None = None
    speed_bps: float | None = None
    """The rate that it has negotiated."""
    carrier_changes: int | None = None
    """A counter, which going down and coming back raises by two."""
    span_s: float | None = None
    """The time over which the rates were taken, where that may be more than a few seconds."""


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
