"""Any source of port readings works in any way of forwarding."""

import time

import pytest

from hocket.controller.telemetry import ports
from hocket.diagnosis.evidence import PortReading
from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.waiting import wait_for
from support.fabrics import generated
from support.web import WebDaemon

FABRIC = with_routed_addresses(generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1))


class Source:
    """Each port of its nodes sends a megabit a second, and receives two."""

    def __init__(self, *nodes):
        self.nodes, self.dark = nodes, set()

    async def read_ports(self, node):
        sent = int(125_000 * time.monotonic())
        leaving = (FABRIC.channels[out] for out in FABRIC.outgoing[node])
        return {c.src_port: PortReading(2 * sent, sent, c.dst not in self.dark) for c in leaving}

    def refresh_s(self, node):
        return 0.0


@pytest.mark.parametrize("way", ["observe", "hosts"])
def test_sources_give_loads_and_link_states_where_no_switch_is_programmed(
    tmp_path, monkeypatch, way
):
    monkeypatch.setattr(ports, "SWEEP_S", 0.1)
    with WebDaemon(tmp_path, FABRIC, forwarding=way, history="off") as daemon:
        for source in (leaf := Source("l0"), Source("h0", "h1")):
            daemon.in_loop(daemon.pipeline.meter.add_source, source)

        def megabits():
            rates = map(daemon.pipeline.load.measured_bps, range(len(FABRIC.channels)))
            found = zip(FABRIC.channels, rates, strict=True)
            return {f"{c.src} {c.dst}": round(bps / 1e6) for c, bps in found if bps is not None}

        # A switch speaks for its host's link, and nothing is made up for the links of l1.
        expected = dict.fromkeys(["l0 h0", "l0 s0", "l0 s1", "h1 l1"], 1)
        expected |= dict.fromkeys(["h0 l0", "s0 l0", "s1 l0", "l1 h1"], 2)
        wait_for(lambda: megabits() == expected, "the loads")

        leaf.dark.add("s1")
        (incident,) = wait_for(lambda: list(daemon.state().incidents), "an incident")
        assert (incident.kind, sorted(incident.link)) == ("link_down", ["l0", "s1"])
        leaf.dark.clear()
        wait_for(lambda: not daemon.state().incidents, "its end")
