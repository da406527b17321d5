"""What else tells connections apart, beside their five-tuples.

Ranks import this, so it must not import protobuf, which could clash with a script's own.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from hocket.proto.v1 import probe_pb2

_LONGEST_DEVICE = 15
_MOST_BOND_PORTS = 64
_QUEUE_PAIR_MASK = 0xFF_FFFF


class Framing(NamedTuple):
    """What a probe must share with a queue pair to take the same path.

    `device` is the interface of the source's GID, by which RoCE leaves whatever the routes say.
    `traffic_class` is the whole type-of-service byte, and `queue_pair` the destination's number.
    """

    device: str = ""
    traffic_class: int = 0
    queue_pair: int | None = None

    @classmethod
    def from_message(cls, message: "probe_pb2.Framing") -> "Framing":
        """Each field is cut to what a packet or an interface's name can hold."""
        number = message.queue_pair & _QUEUE_PAIR_MASK if message.HasField("queue_pair") else None
        return cls(message.device[:_LONGEST_DEVICE], message.traffic_class & 0xFF, number)

    def to_message(self) -> Any:
        """The fields of the API's `Framing`, which protobuf takes in place of the message."""
        return self._asdict()


UNFRAMED = Framing()
"""That of TCP, and of a probe that stands for no queue pair."""


class Traits(NamedTuple):
    """What a connection's opener knows of it. `PortRequest` explains each field."""

    framing: Framing = UNFRAMED
    movable: bool = False
    light: bool = False
    bond_ports: int = 0

    @classmethod
    def from_message(cls, message: "probe_pb2.PortRequest") -> "Traits":
        framing = Framing.from_message(message.framing)
        return cls(
            framing, message.movable, message.light, min(message.bond_ports, _MOST_BOND_PORTS)
        )

    def to_message(self) -> Any:
        """The fields that these have in a `PortRequest`."""
        return self._asdict() | {"framing": self.framing.to_message()}


PLAIN = Traits()
"""Those of a TCP connection that keeps its port."""
