"""What each job's agents are told."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hocket.controller.forwarding.openflow.compiler import Desired
from hocket.controller.forwarding.openflow.port_classes import Ports
from hocket.routing.plan import Slot


@dataclass
class JobOrders:
    slot: Slot | None = None
    connections: dict[str, dict[str, tuple[tuple[Ports, int], ...]]] = field(default_factory=dict)
    """By sending host, then by receiving host."""


def orders_from(desired: Desired, pacing: Mapping[str, Slot]) -> dict[str, JobOrders]:
    orders = {job: JobOrders(slot) for job, slot in pacing.items()}
    for (job, src, dst), pin in desired.pins.items():
        if pin.connections:
            by_sender = orders.setdefault(job, JobOrders()).connections
            by_sender.setdefault(src, {})[dst] = pin.connections
    return orders
