from types import SimpleNamespace

import pytest

from hocket.controller.telemetry import signals
from hocket.diagnosis.evidence import PortSignals
from hocket.emulation.waiting import wait_for
from support.commands import hocket
from support.fabrics import generated
from support.web import WebDaemon

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1, link_rate="400Gbps")


def port(node, peer):
    return next(out for out in FABRIC.outgoing[node] if FABRIC.channels[out].dst == peer)


UP, DOWN = port("l0", "s1"), port("s1", "l0")


class Watch(signals.PortWatch):
    now = 0.0

    def hold(self, seconds, out=UP, **reading):
        """Give one reading, and return the kinds of incident after it has stood for a while."""
        self.on_signals(out, PortSignals(**reading), self.now)
        self.now += seconds
        return [incident.kind for incident in self.incidents()]


@pytest.fixture
def watch(monkeypatch):
    watch = Watch(FABRIC, lambda link: ["gpt"] * (link == UP // 2))
    monkeypatch.setattr(signals, "time", SimpleNamespace(monotonic=lambda: watch.now))
    return watch


def test_steady_errors_are_a_lossy_link_until_they_stop(watch):
    assert watch.hold(15, errors=40) == ["lossy_link"]
    (incident,) = watch.incidents()
    assert (incident.link, incident.jobs) == (FABRIC.links[UP // 2], ("gpt",))
    assert f"{FABRIC.port_label(UP)} counts 40 receive errors a second" in incident.summary
    assert watch.hold(20, errors=0) == ["lossy_link"]
    assert watch.hold(20, errors=0) == []


def test_errors_that_come_only_with_a_jobs_bursts_add_up(watch):
    found = [watch.hold(seconds, errors=rate) for seconds, rate in [(5, 9), (15, 0)] * 3]
    assert found == [[]] * 4 + [["lossy_link"]] * 2


@pytest.mark.parametrize("span_s", [5, 60])
def test_one_burst_of_errors_blames_nothing_however_seldom_the_port_is_read(watch, span_s):
    for errors in (900, 30, 0, 0):
        assert watch.hold(span_s, errors=errors, span_s=span_s) == []


def test_incast_and_the_errors_that_ethernet_allows_are_shown_and_blame_nothing(watch):
    assert watch.hold(600, errors=0.3, discards=1e4, ecn_marks=1e6, pauses=1e3) == []
    assert watch.events_per_second(UP) == {"discards": 1e4, "ecn_marks": 1e6, "pauses": 1e3}
    assert watch.events_per_second(DOWN) == {"errors": 0.3}


def test_a_nic_counts_what_it_receives_except_for_retransmits(watch):
    nic, leaf = port("h0", "l0"), port("l0", "h0")
    watch.hold(1, nic, discards=1, ecn_marks=50, retransmits=7)
    watch.hold(1, leaf, discards=2, ecn_marks=40)
    assert watch.events_per_second(leaf) == {"discards": 3, "ecn_marks": 50}
    assert watch.events_per_second(nic) == {"retransmits": 7}


def test_a_low_speed_at_both_ends_is_one_slow_link_while_it_is_read(watch):
    assert watch.hold(1, speed_bps=400e9) == watch.hold(1, speed_bps=-1e6) == []
    assert watch.hold(1, speed_bps=100e9) == watch.hold(1, DOWN, speed_bps=100e9) == ["slow_link"]
    assert watch.slow_bps == {UP // 2: 100e9}
    watch.forget(UP)
    assert watch.hold(1, DOWN, speed_bps=400e9) == []


def test_a_second_loss_of_carrier_is_a_flap_and_a_later_cut_is_not(watch):
    for count in (700, 701, 702):
        assert watch.hold(5, carrier_changes=count) == []
    assert watch.hold(25, carrier_changes=704) == ["flapping_link"]
    assert watch.flapping == {UP // 2}
    assert watch.hold(10, carrier_changes=704) == []
    assert watch.hold(5, carrier_changes=705) == watch.hold(5, carrier_changes=2) == []
    assert not watch.flapping


def test_hocket_links_lists_the_events_with_errors_first(tmp_path):
    with WebDaemon(tmp_path, FABRIC, forwarding="observe", history="off") as daemon:
        ports, reading = daemon.pipeline.ports, PortSignals(errors=0.5, discards=0, ecn_marks=12e3)
        daemon.in_loop(ports.on_signals, UP, reading, 0.0)
        wait_for(lambda: ports.events_per_second(UP), "the reading")
        printed = hocket("links", "--controller", daemon.address).stdout
    heading, _, first, second, *_ = map(str.rstrip, printed.splitlines())
    assert heading.endswith("events a second")
    assert (first[:3], first.endswith("errors 0.5")) == ("s1:", True)
    assert (second[:3], second.endswith("  ecn_marks 12,000")) == ("l0:", True)
