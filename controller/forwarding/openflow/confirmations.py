"""Which jobs the switches are known to carry as planned, and the ports that senders may be told."""

from collections import defaultdict
from collections.abc import Iterable

from hocket.controller.forwarding.interface import Connections
from hocket.controller.forwarding.openflow.flows import PinnedFlows
from hocket.controller.forwarding.openflow.reconciler import Reconciler
from hocket.routing.plan import Flow
from hocket.topology.fabric import Fabric


class Confirmations:
    """A flow is confirmed once every switch on its route holds the base layer and its pin."""

    def __init__(self, fabric: Fabric, flows: PinnedFlows, reconciler: Reconciler) -> None:
        self.unconfirmed: set[str] = set()
        self.connections: dict[str, dict[Flow, Connections]] = {}
        """Each job's source ports. A flow keeps its old ones until its new ones are confirmed."""
        self._fabric = fabric
        self._flows = flows
        self._reconciler = reconciler
        self._changed: set[str] = set()
        self._waiting: defaultdict[str | None, set[Flow]] = defaultdict(set)
        """The flows with new ports, by the switch that they wait for, if that is known."""

    def note_compiled(self, flows: Iterable[Flow]) -> None:
        for flow in flows:
            self.unconfirmed.add(flow.job)
            self._changed.add(flow.job)
            if (pin := self._flows.pins.get(flow)) and pin.connections:
                self._waiting[None].add(flow)
            elif told := self.connections.get(flow.job):
                told.pop(flow, None)
                if not told:
                    del self.connections[flow.job]

    def review(self) -> set[str]:
        """Take stock after a pass. Returns the jobs for which anything has changed."""
        flows, hosts = self._flows, self._fabric.host_by_address
        unready = {
            switch
            for switch, jobs in flows.jobs_at.items()
            if jobs and not self._reconciler.has_base_layer(switch)
        }
        unsettled = {
            flow
            for src, dst in {key.pair for key in self._reconciler.unsettled_pins()}
            if src in hosts and dst in hosts
            for flow in flows.between(hosts[str(src)].name, hosts[str(dst)].name)
        }
        unconfirmed = {flow.job for flow in unsettled}.union(
            flows.broken, *(flows.jobs_at[switch] for switch in unready)
        )
        for switch in self._waiting.keys() - unready:
            for flow in self._waiting.pop(switch):
                self._release(flow, unready, unsettled)
        changed = self._changed | (unconfirmed ^ self.unconfirmed)
        self.unconfirmed, self._changed = unconfirmed, set()
        return changed

    def _release(self, flow: Flow, unready: set[str], unsettled: set[Flow]) -> None:
        pin, route = self._flows.pins.get(flow), self._flows.route_of(flow)
        if not (pin and pin.connections and route):
            return
        if awaited := unready and unready & self._flows.switches_of(route):
            self._waiting[min(awaited)].add(flow)
        elif flow in unsettled:
            self._waiting[None].add(flow)
        else:
            self.connections.setdefault(flow.job, {})[flow] = pin.connections
            self._changed.add(flow.job)
