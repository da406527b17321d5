"""What goes into one review of the echoes, and what comes out. NICs are numbered as hosts are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.diagnosis.incidents import Kind
from hocket.diagnosis.obstacles import Obstacles
from hocket.proto.echoes import COUNTS
from hocket.topology.fabric import Path
from hocket.topology.replies import NO_HOST_LIMIT, HostLimit

RECORD = np.dtype([(name, f"<{code}") for name, code in COUNTS.items()])

Numbers = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Records = NDArray[np.void]


@dataclass(frozen=True)
class Terms:
    """What holds for all reviews."""

    paths: Literal["traced", "pinned", "hashed"]
    """How a leg's path gets known. Where it is only hashed, just those with no choice are."""
    echoes_per_second: float = 100.0
    replies_per_second: float = 10.0
    report_s: float = 1.0
    host_limit: HostLimit = NO_HOST_LIMIT


@dataclass(frozen=True)
class News:
    """All that has happened since the review before."""

    now_s: float
    records: Records = field(default_factory=lambda: np.zeros(0, RECORD))
    reported_s: Floats = field(default_factory=lambda: np.zeros(0))
    """When each record arrived."""
    traces: Sequence[tuple[int, Sequence[str]]] = ()
    left: Sequence[int] = ()
    joined: Sequence[int] = ()
    """A NIC whose node has started again is in both."""
    down: frozenset[int] = frozenset()
    """The links that are known, by other means, to carry no echoes."""
    rerouted: Mapping[tuple[str, int], bool] = field(default_factory=dict)
    """Each switch and NIC whose host route has changed, and whether there is one now."""
    healed: frozenset[int] = frozenset()
    are_pins_installed: bool = False
    tenants: Mapping[int, float] = field(default_factory=dict)
    """The rate of each NIC that sends steadily, and belongs to no job."""
    spared: frozenset[int] | None = None
    """While the fabric is being tested, the links that get no extra echoes."""


class Headers(NamedTuple):
    """Ports count from the nodes' first."""

    src: int
    dst: int
    src_port: int
    dst_port: int

    def reversed(self) -> "Headers":
        return Headers(self.dst, self.src, self.dst_port, self.src_port)


class CircuitOrder(NamedTuple):
    """An `EchoCircuit` for the NIC that sends these headers."""

    headers: Headers
    received_leg: int
    key: int
    echoes_per_second: float
    queue_seconds: float
    trains_per_second: float
    train_packets: int
    slow_bps: float


class TraceOrder(NamedTuple):
    id: int
    headers: Headers
    ttls: tuple[int, ...]
    to_gateway: bool = False
    """It goes towards the NIC's gateway instead, for which no switch has a host route."""


@dataclass
class Orders:
    """Circuits are closed before others begin."""

    closed: list[tuple[int, int]] = field(default_factory=list)
    """Each is a NIC and the leg that it received."""
    circuits: list[CircuitOrder] = field(default_factory=list)
    traces: list[TraceOrder] = field(default_factory=list)
    pins: dict[tuple[int, int], list[tuple[Headers, Path]]] = field(default_factory=dict)
    """All the pins of each pair of NICs for which they have changed."""


class Fault(NamedTuple):
    kind: Kind
    links: tuple[int, ...]
    """It is on one of these. There are several where the evidence fits them all."""
    evidence: str
    """It continues a sentence that begins with the link."""
    share_lost: float | None = None
    senders: tuple[int, ...] = ()
    rate_bps: float | None = None
    """What a slow link carries."""
    is_one_way: bool = False
    """Whether a black hole still passes echoes in one direction."""


@dataclass(frozen=True)
class Findings:
    faults: Sequence[Fault] = ()
    blocked: Sequence[int] = ()
    """The NICs to or from which no echo has ever passed."""
    avoided: frozenset[int] = frozenset()
    """The links that routers send nothing over."""
    uncovered: frozenset[int] | None = None
    """The links that no echo is known to cross one way or the other. None stands for all."""
    suspected: Sequence[Fault] = ()
    """Faults that fit several links. They are not yet named, but traffic may leave them all."""
    passing: frozenset[int] = frozenset()
    """The healed links that host routes keep all echoes off, and that a probe has just crossed."""
    obstacles: Obstacles = field(default_factory=Obstacles)
    """What keeps probes from showing the echoes' paths."""
