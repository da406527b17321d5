"""From routes and link states to every switch's desired table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hocket.controller.forwarding.openflow.base_layer import BaseLayer, compile_base_layer
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.pins import Pin, compile_pin, pair_key
from hocket.controller.forwarding.openflow.port_classes import PortClasses
from hocket.controller.forwarding.openflow.rules import Priority, RuleKey, Table
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class Desired:
    base: BaseLayer
    routes: Mapping[Flow, Route]
    tables: Mapping[str, Table]
    pins: Mapping[Flow, Pin]
    owners: Mapping[RuleKey, Flow]
    """The flow that each engineered rule belongs to."""


class Compiler:
    """Remembers the parts of its last result, so that a small change is quick."""

    def __init__(self, fabric: Fabric, port_classes: bool = False, detours: bool = False) -> None:
        self.layout = ForwardingLayout(fabric)
        self._classes = PortClasses(self.layout) if port_classes else None
        self._detours = detours
        self._base: BaseLayer | None = None
        self._pins: dict[Flow, tuple[Route, bool, Pin]] = {}

    def compile(
        self,
        down: frozenset[int],
        routes: Mapping[Flow, Route],
        choosing_ports: Collection[str] = (),
        counted: Collection[tuple[str, str]] = (),
    ) -> Desired:
        """`choosing_ports` names jobs. Each `counted` pair of hosts gets a rule for its counter."""
        if self._base is None or self._base.paths.fabric.down != down:
            self._base = compile_base_layer(self.layout, down, self._classes, self._detours)
            self._pins = {}
        base, fabric = self._base, self.layout.fabric
        self._pins = {
            flow: self._pin(base, flow, route, flow.job in choosing_ports)
            for flow, route in routes.items()
        }

        extra: dict[str, Table] = {}
        for src, dst in counted:
            edge, key = fabric.edge_of(src), pair_key(fabric, Priority.COUNTED, src, dst)
            local = edge == fabric.edge_of(dst)
            onward = base.next_channels[fabric.edge_of(dst)][edge]
            channels = (fabric.outgoing[dst][0] ^ 1,) if local else onward
            extra.setdefault(edge, {})[key] = self.layout.spread(edge, channels)

        pins: dict[Flow, Pin] = {}
        owners: dict[RuleKey, Flow] = {}
        pinned_pairs: set[tuple[str, str]] = set()
        for flow in sorted(self._pins):
            pin = self._pins[flow][2]
            if pin.hops:
                if (flow.src, flow.dst) in pinned_pairs:
                    continue  # A switch cannot tell two jobs on one pair of addresses apart.
                pinned_pairs.add((flow.src, flow.dst))
            pins[flow] = pin
            for switch, key, action in pin.hops:
                extra.setdefault(switch, {})[key] = action
                owners[key] = flow
        tables = base.tables | {name: base.tables[name] | rules for name, rules in extra.items()}
        return Desired(base, routes, tables, pins, owners)

    def _pin(
        self, base: BaseLayer, flow: Flow, route: Route, chooses_ports: bool
    ) -> tuple[Route, bool, Pin]:
        known = self._pins.get(flow)
        if known and known[:2] == (route, chooses_ports):
            return known
        classes = self._classes if chooses_ports else None
        return route, chooses_ports, compile_pin(self.layout, base, flow, route, classes)
