"""A guess at which TCP connections will carry a job's traffic, for a job that has no plan yet.

Gloo connects every two ranks, and its all-reduce sends only to the rank before. Spreading all those
connections evenly would leave the few busy ones to chance.
"""

from hocket.controller.forwarding.hosts.tracer import Prober

_OFF_THE_RING = 0.02


def is_on_ring(sender: Prober, receiver: Prober) -> bool | None:
    """Whether a rank on one server comes just after a rank on the other, if both have told."""
    if not (sender.ranks and receiver.ranks):
        return None
    return any(((rank - 1) % ranks, ranks) in receiver.ranks for rank, ranks in sender.ranks)


def weight_of(on_ring: bool | None) -> float:
    """How much of a flow a direction counts for. Those off the ring still spread evenly."""
    return _OFF_THE_RING if on_ring is False else 1.0
