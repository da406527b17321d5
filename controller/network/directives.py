"""What each job's agents are told."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hocket.controller.forwarding.interface import Connections, Forwarding
from hocket.routing.plan import Slot


@dataclass
class JobOrders:
    slot: Slot | None = None
    connections: dict[str, dict[str, Connections]] = field(default_factory=dict)
    """By sending host, then by receiving host."""


def orders_from(
    forwarding: Forwarding, jobs: Iterable[str], pacing: Mapping[str, Slot]
) -> dict[str, JobOrders]:
    orders = {job: JobOrders(slot) for job, slot in pacing.items()}
    for job in jobs:
        for (_, src, dst), connections in forwarding.connections(job).items():
            by_sender = orders.setdefault(job, JobOrders()).connections
            by_sender.setdefault(src, {})[dst] = connections
    return orders
