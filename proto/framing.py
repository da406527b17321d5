"""What a probe must share with a queue pair, beside its five-tuple, to take the same path.

Ranks import this, so it must not import protobuf, which could clash with a script's own.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from hocket.proto.v1 import probe_pb2

_LONGEST_DEVICE = 15
_QUEUE_PAIR_MASK = 0xFF_FFFF


class Framing(NamedTuple):
    """`device` is the interface of the source's GID, by which RoCE leaves whatever the routes say.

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
