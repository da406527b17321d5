"""Switches that can do less than Open vSwitch, or that already route."""

import struct
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.features import GroupLimits, decode_table_features
from hocket.controller.forwarding.openflow.rules import Action, RuleKey, output
from hocket.emulation.waiting import wait_for
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.scripted_switch import FLOW_DUMP, ScriptedSwitch, dump_entry, page

# With three spines, a leaf's hash has 64 buckets.
FABRIC = generated("leaf-spine", leaves=2, spines=3, hosts_per_leaf=2)
FIELDS = ("eth_type", "ip_proto", "ipv4_src", "ipv4_dst", "arp_tpa")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with LocalDaemon(tmp_path_factory.mktemp("daemon"), FABRIC, policy="ecmp") as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def no_switch_is_left(daemon):
    wait_for(lambda: not any(s.connected for s in daemon.state().switches), "the last one to go")


def table_features(rules=1000, instruction=ofp.OFPIT_APPLY_ACTIONS, fields=FIELDS, masks=1):
    def listed(kind, body):
        return struct.pack("!HH", kind, 4 + len(body)) + body + bytes(-(4 + len(body)) % 8)

    numbers = (ofp.oxm_from_user_header(name) for name in fields)
    body = listed(ofp.OFPTFPT_INSTRUCTIONS, struct.pack("!HH", instruction, 4))
    body += listed(8, b"".join(struct.pack("!I", n << 9 | masks << 8) for n in numbers))
    entry = struct.pack("!H58xI", 64 + len(body), rules) + body
    return {ofp.OFPMP_TABLE_FEATURES: lambda xid: page(ofp.OFPMP_TABLE_FEATURES, entry, xid)}


def group_features(types=0b1111, most=100):
    body = struct.pack("!II4I4I", types, 0, *[most] * 4, *[1] * 4)
    return {ofp.OFPMP_GROUP_FEATURES: lambda xid: page(ofp.OFPMP_GROUP_FEATURES, body, xid)}


def port_counters(read, age_s=0):
    def dump(xid):
        ports = (struct.pack("!I28xQ64xI4x", port, read(), age_s) for port in range(1, 9))
        return page(ofp.OFPMP_PORT_STATS, b"".join(ports), xid)

    return {ofp.OFPMP_PORT_STATS: dump}


def alarm(daemon, text):
    return wait_for(lambda: [each for each in daemon.state().alarms if text in each], text)[0]


def await_sync(daemon):
    wait_for(lambda: daemon.state().switches[0].in_sync, "l0 to be in sync")


@pytest.mark.parametrize(
    ("dumps", "reason"),
    [
        (table_features(instruction=ofp.OFPIT_GOTO_TABLE), "its table 0 cannot apply actions"),
        (table_features(fields=FIELDS[:-1]), "its table 0 cannot match arp_tpa"),
        (table_features(masks=0), "its table 0 cannot mask arp_tpa, ipv4_dst"),
        (table_features(rules=3), "its table 0 holds 3 rules, and needs"),
        (group_features(types=0b0011), "it has no fast-failover groups"),
        (group_features(most=0), "it holds 0 select groups, and needs 1"),
    ],
)
def test_a_switch_that_falls_short_is_refused_with_the_reason(daemon, dumps, reason):
    with ScriptedSwitch(daemon.openflow, 1, dumps) as switch:
        assert alarm(daemon, f"(l0) cannot be used: {reason}")
        assert switch.writes == 0


def test_groups_are_fitted_to_the_buckets_that_a_switch_allows(daemon):
    dumps = table_features() | group_features()
    with ScriptedSwitch(daemon.openflow, 1, dumps, most_buckets=20) as switch:
        await_sync(daemon)
        (buckets,) = switch.groups.values()
        assert sorted(set(buckets)) == [3, 4, 5]
    with ScriptedSwitch(daemon.openflow, 1, most_buckets=2):
        assert "OUT_OF_BUCKETS" in alarm(daemon, "refuses a group of 3 buckets")


def test_a_switch_whose_hashes_cannot_watch_ports_is_used_with_a_note(daemon):
    with ScriptedSwitch(daemon.openflow, 1, watches=False) as switch:
        await_sync(daemon)
        assert alarm(daemon, "l0 cannot watch ports in a select group")
        assert [set(watched) for watched in switch.groups.values()] == [{ofp.OFPP_ANY}]


def test_a_hash_that_is_read_back_as_watching_nothing_is_still_known():
    action = Action("hash", (1, 2))
    entry = b"\0\x48\1\0\0\0\0\5" + codec.add_group(5, action, hashes_watch_ports=False)[16:]
    assert list(codec.group_entries(page(7, entry, 0))) == [(5, action)]


@given(st.integers(2, 16), st.integers(1, 16), st.integers(16, 128))
def test_a_fitted_hash_gives_every_port_the_same_share(ports, run, most):
    whole = Action("hash", tuple(port for port in range(ports) for _ in range(run)))
    fitted = GroupLimits(most).fit(whole).ports
    assert len(fitted) <= most
    assert {fitted.count(port) for port in range(ports)} == {len(fitted) // ports}


@given(st.dictionaries(st.integers(16, 110), st.sampled_from([0, 1, 4, 255]), max_size=4))
def test_damaged_table_features_are_read_or_called_malformed(damage):
    reply = table_features()[ofp.OFPMP_TABLE_FEATURES](0)
    damaged = bytes(damage.get(index, byte) for index, byte in enumerate(reply))
    try:
        table = decode_table_features([damaged])
    except codec.MalformedError:
        assert damaged != reply
    else:
        assert damaged != reply or table.fields == set(FIELDS)


def test_slow_counters_are_noticed_and_never_pass_for_silence(daemon):
    meter, from_h0 = daemon.pipeline.meter, FABRIC.outgoing["h0"][0]
    with ScriptedSwitch(daemon.openflow, 1, port_counters(lambda: int(time.monotonic() / 0.5))):
        wait_for(lambda: meter.refresh_s(from_h0) > 0.25, "the counters to be timed")
        assert "without waiting for a pause" in alarm(daemon, "the counters of l0 refresh only")
        first = wait_for(lambda: meter.latest.get(from_h0), "a reading")
        wait_for(lambda: meter.latest[from_h0] != first, "another reading")
        assert meter.silent_s(from_h0) == 0


def test_a_switch_that_empties_its_table_without_a_controller_is_named(daemon):
    for age_s, is_named in ((0, False), (0, False), (1000, True)):
        with ScriptedSwitch(daemon.openflow, 1, port_counters(time.monotonic_ns, age_s)):
            await_sync(daemon)
            assert any("fail mode" in each for each in daemon.state().alarms) == is_named
        wait_for(lambda: not daemon.state().switches[0].connected, "l0 to go")


@pytest.mark.parametrize(
    ("key", "action"),
    [(RuleKey.of(0), output(ofp.OFPP_NORMAL)), (RuleKey.of(0, in_port=1), output(21))],
)
def test_a_switch_that_looks_routed_is_left_alone(daemon, key, action):
    dumps = {FLOW_DUMP: lambda xid: page(FLOW_DUMP, dump_entry(key, action, cookie=0), xid)}
    with ScriptedSwitch(daemon.openflow, 1, dumps) as switch:
        assert "--take-over" in alarm(
            daemon, f"(l0) looks routed, and is left alone: its rule {key}"
        )
        assert switch.writes == 0


def test_it_is_taken_over_when_the_operator_says_so(tmp_path):
    entry = dump_entry(RuleKey.of(0), output(ofp.OFPP_NORMAL), cookie=0)
    with (
        LocalDaemon(tmp_path, FABRIC, policy="ecmp", take_over=True) as daemon,
        ScriptedSwitch(daemon.openflow, 1, {FLOW_DUMP: lambda xid: page(FLOW_DUMP, entry, xid)}),
    ):
        await_sync(daemon)
        assert alarm(daemon, "1 rules that are not Hocket's")
