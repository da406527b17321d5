"""The state of the fabric and of the controller's work on it."""

from dataclasses import dataclass

from hocket.controller.forwarding.interface import Forwarding
from hocket.controller.network.drains import Drains
from hocket.controller.network.links import LinkHealth
from hocket.controller.network.rollout import Rollout
from hocket.controller.nodes.watch import NodeWatch
from hocket.controller.settings import Settings
from hocket.controller.status.incidents import Incidents
from hocket.controller.status.observer import Observer
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class NetworkStatus:
    """What the API, the page and the metrics all show beside the jobs."""

    fabric: Fabric
    settings: Settings
    links: LinkHealth
    drains: Drains
    forwarding: Forwarding
    rollout: Rollout
    incidents: Incidents
    nodes: NodeWatch
    observer: Observer | None
    """Only the ways that touch no switch have one."""
