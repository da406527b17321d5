"""The switches' counters from a real Prometheus, which scrapes series that the tests write."""

import asyncio
import json
import ssl
import time
from base64 import b64encode
from dataclasses import replace
from itertools import count

import aiohttp
import pytest

from hocket.controller.configuration import configure, prometheus_tls
from hocket.controller.network.links import LinkHealth
from hocket.controller.settings import read_settings
from hocket.controller.telemetry import prometheus as source_module
from hocket.controller.telemetry.labels import SwitchLabels
from hocket.controller.telemetry.ports import PortMeter
from hocket.controller.telemetry.prometheus import PrometheusPorts
from hocket.controller.telemetry.signals import PortWatch
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric, Host, Link, Switch
from support.certificates import issue
from support.daemons import free_address
from support.prometheus import prometheus, query, serving

FABRIC = Fabric(
    {"h0": Host("h0", "10.0.0.2", "h0")},
    {"leaf1": Switch("leaf1"), "Spine1": Switch("Spine1", loopback="10.255.0.1")},
    (
        Link("leaf1", 1, "Spine1", 1, 400e9, a_port_name="swp17s0", b_port_name="swp3"),
        Link("h0", 0, "leaf1", 2, 400e9, b_port_name="swp1"),
    ),
)
UP, DOWN, FROM_HOST, TO_HOST = range(4)
PORTS = {
    UP: ("leaf1.dc.example:9100", "swp17s0"),
    DOWN: ("10.255.0.1:9100", "swp3"),
    TO_HOST: ("leaf1.dc.example:9100", "swp1"),
}
SENT, RECEIVED = "node_network_transmit_bytes_total", "node_network_receive_bytes_total"
ERRORS, IS_DOWN = "node_network_receive_errs_total", 'node_network_info operstate="down"'
CASES = count()

needs_prometheus = pytest.mark.prometheus


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    page = [""]
    with serving(lambda *_: (200, page[0])) as exporter:
        job = {"job_name": "x", "honor_labels": True, "static_configs": [{"targets": [exporter]}]}
        config = {"global": {"scrape_interval": "50ms"}, "scrape_configs": [job]}
        with prometheus(tmp_path_factory.mktemp("prometheus"), config) as address:
            yield address, page


class Rig:
    """A source with all that it feeds. Its series are apart from other tests' by a label."""

    def __init__(self, address, page=None, **flags):
        self.address, self.page, self.began = address, page, time.time()
        self.case = f'case="{next(CASES)}"'
        given = {"prometheus": address, "prometheus_match": self.case} | flags
        self.settings = read_settings(None, given)
        self.watch, self.links = PortWatch(FABRIC, lambda _: ()), LinkHealth(FABRIC, lambda: None)
        self.links.on_switch("Spine1", True)  # As where no switch is programmed.
        self.source = PrometheusPorts(FABRIC, self.settings, self.watch)
        self.meter = PortMeter(FABRIC, self.links, 1e5)
        self.meter.add_source(self.source)

    def scrape(self, age_s, series, ports=PORTS, labels=("instance", "device")):
        """Have these series scraped as of some time ago. A value may differ by port."""
        lines, at_ms = [], int(1000 * (self.began - age_s))
        for name, values in series.items():
            metric, *more = name.split()
            for out, place in ports.items():
                value = values.get(out) if isinstance(values, dict) else values
                where = (f"{key}={json.dumps(at)}" for key, at in zip(labels, place, strict=True))
                if value is not None:
                    lines += [f"{metric}{{{','.join([self.case, *where, *more])}}} {value} {at_ms}"]
        mark = next(CASES)
        self.page[0] = "\n".join([*lines, f"mark {mark}\n"])
        wait_for(lambda: query(self.address, f"mark == {mark}"), "a scrape")
        return self.read()

    def read(self):
        """Run a round, and return what it could not read."""

        async def once():
            connector = aiohttp.TCPConnector(ssl=tls)
            async with aiohttp.ClientSession(connector=connector) as http:
                await self.source.read_round(http)
            await self.meter.poll(FABRIC.switches)

        tls = prometheus_tls(self.settings) if self.settings.prometheus_ca else True
        asyncio.run(once())
        return "".join(incident.summary for incident in self.source.incidents())


@needs_prometheus
def test_scrapes_a_minute_apart_give_exact_loads_and_events_and_no_stall(server):
    rig = Rig(*server)
    pauses = [f"node_ethtool_received_pause_prio_{priority}" for priority in (3, 4)]
    speeds = {"node_network_speed_bytes": {UP: 12.5e9, TO_HOST: 50e9}}
    assert rig.scrape(110, dict.fromkeys([SENT, RECEIVED, ERRORS, *pauses], 0)) == ""
    assert rig.meter.rate_bps(UP) is None
    later = {SENT: {UP: 6e11, DOWN: 60, TO_HOST: 0}, RECEIVED: 0, ERRORS: {DOWN: 120}}
    assert rig.scrape(50, later | dict.fromkeys(pauses, 30) | speeds) == ""
    assert rig.read() == ""
    assert list(map(rig.meter.rate_bps, range(4))) == pytest.approx([80e9, 8, 0, 0])
    assert rig.watch.events_per_second(UP) == pytest.approx({"errors": 2, "pauses": 1})
    assert rig.watch.slow_bps == {0: 100e9}
    assert (rig.meter.are_sending(["h0"]), rig.meter.silent_s(FROM_HOST)) == (None, 0)


@needs_prometheus
def test_a_reset_gives_no_load_and_no_events(server):
    rig = Rig(*server)
    rig.scrape(45, {SENT: 9e9, ERRORS: 1})
    rig.scrape(30, {SENT: 15, ERRORS: 900})
    assert (rig.meter.rate_bps(UP), rig.watch.events_per_second(UP)) == (None, {})
    rig.scrape(15, {SENT: 30, ERRORS: 900})
    assert (rig.meter.rate_bps(UP), rig.watch.events_per_second(UP)) == (8, {"errors": 0})


@needs_prometheus
def test_counters_that_a_collector_serves_again_become_unknown_and_free_the_link(
    server, monkeypatch
):
    rig = Rig(*server, prometheus_interval=0.1)
    rig.scrape(11, {SENT: 0, ERRORS: 0})
    frozen = {SENT: 100, ERRORS: 0, IS_DOWN: {UP: 1}}
    rig.scrape(10, frozen)
    assert (rig.meter.rate_bps(UP), rig.links.down) == (800, {0: "down"})
    monkeypatch.setattr(source_module, "SHORTEST_STALE_S", 5)
    assert "only stale counters for ports of Spine1, leaf1" in rig.scrape(0, frozen)
    rig.read()
    assert list(map(rig.meter.rate_bps, range(4))) == [None] * 4
    assert (rig.links.down, rig.watch.events_per_second(UP)) == ({}, {})


@needs_prometheus
def test_old_samples_and_a_peers_later_word_take_no_link_down(server):
    rig, leaf, spine = Rig(*server), {UP: PORTS[UP]}, {DOWN: PORTS[DOWN]}
    assert "stale" in rig.scrape(280, {SENT: 1, IS_DOWN: 1})
    assert rig.links.down == {}
    rig = Rig(*server)
    rig.scrape(20, {SENT: 1, "node_network_up": 1}, spine)
    rig.scrape(40, {SENT: 1, IS_DOWN: 1}, leaf)
    assert rig.links.down == {}
    rig.scrape(10, {SENT: 2, IS_DOWN: 1}, leaf)
    assert rig.links.down == {0: "down"}


@needs_prometheus
def test_the_openconfig_preset_reads_gnmics_names(server):
    rig, path = Rig(*server, prometheus_preset="openconfig"), "gnmic_oc_interfaces_interface"
    counters = "out_octets in_octets in_errors out_discards carrier_transitions"
    names = [f"{path}_state_counters_{name}" for name in counters.split()]
    names.append(f"{path}_ethernet_state_counters_in_mac_pause_frames")
    marks = "gnmic_qos_interfaces_interface_output_queues_queue_state_ecn_marked_pkts"
    speed = f'{path}_ethernet_state_port_speed port_speed="openconfig-if-ethernet:SPEED_400GB"'
    states = {
        speed: 1,
        speed.replace("port_", "negotiated_port_").replace("400", "100"): {UP: 1},
        f'{path}_state_oper_status oper_status="UP"': {UP: 1, DOWN: 1},
        f'{path}_state_oper_status oper_status="DOWN"': {TO_HOST: 1},
    }
    for age_s, value in ((20, 0), (10, 10)):
        queues = {f'{marks} queue_name="{queue}"': value for queue in "ab"}
        rig.scrape(age_s, queues, labels=("source", "interface_interface_id"))
        series = dict.fromkeys(names, value) | states
        assert rig.scrape(age_s, series, labels=("source", "interface_name")) == ""
    assert list(map(rig.meter.rate_bps, range(4))) == [8] * 4
    expected = {"errors": 1, "discards": 1, "ecn_marks": 2, "pauses": 1}
    assert rig.watch.events_per_second(UP) == expected
    assert (rig.watch.slow_bps, rig.watch.flapping) == ({0: 100e9}, {0, 1})
    assert rig.links.down == {1: "down"}


@needs_prometheus
def test_queries_and_labels_can_be_given_and_a_bad_one_spoils_only_itself(server):
    rig = Rig(
        *server,
        prometheus_queries="{sent_bytes: 'ifHCOutOctets{$match}', errors: 'oops('}",
        prometheus_switch_label="target",
        prometheus_port_label="ifName",
    )
    for age_s in (2, 1):
        said = rig.scrape(age_s, {"ifHCOutOctets": 9 - age_s}, labels=("target", "ifName"))
    assert "refuses the query errors" in said
    assert (rig.meter.rate_bps(UP), rig.meter.rate_bps(FROM_HOST)) == (8, None)


@needs_prometheus
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (None, f"has no series for {SENT}"),
        ({DOWN: ("192.0.2.7:9100", "swp3")}, "1 of 2 switches (Spine1)"),
        ({DOWN: ("10.255.0.1", "Eth3")}, "such as Spine1:swp3, where its label device has 'Eth3'"),
        ({TO_HOST: ("leaf1.other.example", "swp1")}, "several targets for leaf1"),
    ],
)
def test_series_that_fit_no_port_are_an_incident_that_names_the_cause(server, changes, cause):
    assert cause in Rig(*server).scrape(1, {SENT: 1}, PORTS | changes if changes else {})


def test_labels_as_people_have_them():
    names = "leaf1", "Leaf2.dc.example", "10", "sw.a", "sw.b"
    fabric = replace(FABRIC, switches={name: Switch(name) for name in names}, links=(), hosts={})
    labels = SwitchLabels(fabric, {"10.9.0.1": "leaf1", "fd00::1": "10"})
    for label, switch in {
        "LEAF1.dc.example.:9100": "leaf1",
        "https://leaf1:443/metrics": "leaf1",
        "10.9.0.1:57400": "leaf1",
        "[fd00::1]:9100": "10",
        "leaf2:9100": "Leaf2.dc.example",
        "leaf2.dc.example": "Leaf2.dc.example",
        "leaf2.other.example": None,
        "leaf10": None,
        "10.9.0.2:9100": None,
        "sw": None,
        "[": None,
    }.items():
        assert labels.match([label]) == ({switch: [label]} if switch else {})
    assert labels.match(["leaf1.other.example", "leaf1:9100"]) == {"leaf1": ["leaf1:9100"]}


def test_secrets_go_over_tls_to_prometheus_and_nowhere_else(tmp_path):
    authority, _ = issue(tmp_path, "authority")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*issue(tmp_path, "prometheus", "authority"))
    (secret := tmp_path / "secret").write_text("\ufeffhunter2\r\n")
    seen = []

    def quote_it(headers, _):
        seen.append(headers["Authorization"])
        return 400, json.dumps({"error": f"bad {headers['Authorization']}"})

    with serving(quote_it, tls) as address:
        url, token = f"https://{address}/", {"prometheus_token_file": secret}
        assert "certificate verify failed" in Rig(url, **token).read()
        assert Rig(url, prometheus_ca=authority, **token).read().endswith("bad Bearer [hidden]")
        basic = {"prometheus_user": "me", "prometheus_password_file": secret}
        assert Rig(url, prometheus_ca=authority, **basic).read().endswith("bad Basic [hidden]")
    assert seen == ["Bearer hunter2", f"Basic {b64encode(b'me:hunter2').decode()}"]


def test_a_server_that_is_away_or_is_not_prometheus_is_named():
    assert "cannot be asked" in Rig(free_address()).read()
    for status, cause in ((401, "give --prometheus-token-file"), (200, "does not answer as")):
        with serving(lambda *_, status=status: (status, "<html>")) as address:
            assert cause in Rig(address).read()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"prometheus": "http://me:hunter2@127.0.0.1"}, "leave the password out"),
        ({"prometheus": "http://127.0.0.1/?token=hunter2"}, "a URL with no query"),
        ({"prometheus": "prometheus.invalid", "prometheus_token_file": True}, "use https"),
        ({"prometheus_user": "me"}, "go together"),
        ({"prometheus_queries": "{error: x}"}, "did you mean 'errors'"),
        ({"prometheus_queries": "{errors: x{"}, "a YAML mapping"),
        ({"prometheus_switches": "{a: e0-9}"}, "no switch 'e0-9'"),
        ({"prometheus_port_label": "if-name"}, "--prometheus-port-label"),
        ({"prometheus_ca": True}, "not usable for TLS"),
    ],
)
def test_bad_settings_are_refused_at_the_start_without_showing_a_secret(tmp_path, flags, cause):
    (fabric := tmp_path / "fabric.yaml").write_text("{kind: fat-tree, k: 4}")
    (secret := tmp_path / "secret").write_text("hunter2")
    given = {name: secret if value is True else value for name, value in flags.items()}
    with pytest.raises(InputError, match=cause) as error:
        configure(None, {"fabric": fabric, "prometheus": "127.0.0.1:9090"} | given)
    assert "hunter2" not in str(error.value)
