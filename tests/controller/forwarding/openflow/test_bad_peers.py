import asyncio
import random
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hocket.controller.configuration import configure
from hocket.controller.daemon import Daemon
from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.certificates import named_datapath_ids
from hocket.controller.forwarding.openflow.rules import IPV4, Action, RuleKey, output
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.topology.document import fabric_from_document
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.scripted_switch import FLOW_DUMP, ScriptedSwitch, dump_entry, frame, page

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1)


@pytest.fixture
def daemon(tmp_path):
    with LocalDaemon(tmp_path, FABRIC, policy="ecmp") as daemon:
        yield daemon


def switch_state(daemon, dpid):
    return next(switch for switch in daemon.state().switches if switch.dpid == dpid)


def wait_until_in_sync(daemon, dpid):
    wait_for(lambda: switch_state(daemon, dpid).in_sync, f"switch {dpid} to be in sync")


STRAY = RuleKey.of(1000, eth_type=IPV4, ipv4_dst=("10.9.0.0", "255.255.0.0"))


def test_a_dump_cut_midway_is_never_acted_on(daemon):
    def half_a_dump(xid):
        pages = [page(FLOW_DUMP, dump_entry(STRAY, output(1)) * 500, xid, more=True)] * 5
        threading.Timer(0.5, cut.__exit__).start()
        return b"".join([*pages, page(FLOW_DUMP, b"", xid, more=True)])

    cut = ScriptedSwitch(daemon.openflow, 1, {FLOW_DUMP: half_a_dump})
    assert cut.closed.wait(10)
    assert cut.writes == 0
    with ScriptedSwitch(daemon.openflow, 1):
        wait_until_in_sync(daemon, 1)


def test_a_second_switch_with_one_datapath_id_raises_an_alarm_and_causes_no_churn(daemon):
    with ScriptedSwitch(daemon.openflow, 1) as first:
        wait_until_in_sync(daemon, 1)
        writes = first.writes
        second = ScriptedSwitch(daemon.openflow, 1)
        (alarm,) = wait_for(lambda: list(daemon.state().alarms), "an alarm")
        assert "has the datapath id of l0 too" in alarm
        assert (first.writes, second.writes) == (writes, 0)
        assert not first.closed.is_set()
        assert not second.closed.is_set()
    with second:
        wait_for(lambda: second.writes, "the second to take over")
        assert not daemon.state().alarms


def test_a_half_open_connection_loses_to_the_new_one(daemon):
    with ScriptedSwitch(daemon.openflow, 1) as old:
        wait_until_in_sync(daemon, 1)
        old.deaf = True
        with ScriptedSwitch(daemon.openflow, 1) as new:
            wait_for(lambda: new.writes, "the new connection to be used", 5)
            assert old.closed.wait(1)


def test_an_undeclared_switch_is_named_and_left_alone(daemon):
    with ScriptedSwitch(daemon.openflow, 0xABC) as stranger:
        (alarm,) = wait_for(lambda: list(daemon.state().alarms), "an alarm")
        assert "0xabc, which is not in the fabric" in alarm
        assert stranger.writes == 0


def test_a_routed_fabric_is_refused_before_any_switch_is_touched(tmp_path):
    hosts = [
        {"name": f"h{i}", "address": f"10.{i}.0.2/24", "gateway": f"10.{i}.0.1"} for i in (0, 1)
    ]
    links = [["h0", "l0"], ["h1", "l1"], ["l0", "s"], ["l1", "s"]]
    fabric = fabric_from_document({"hosts": hosts, "links": links, "link_rate": 1e9})
    flags = LocalDaemon(tmp_path, fabric, forwarding="openflow").flags
    with pytest.raises(InputError, match=r"fabric\.json: this fabric is routed"):
        asyncio.run(Daemon(lambda: configure(None, flags)).run())


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("dpid:2a", {42}),
        ("DPID-0x2A", {42}),
        ("000000000000002a", {42}),
        ("00:00:00:00:00:00:00:2a", {42}),
        ("000000000000002a id:5b7e2c1e-7a34-4c0e-9a55-0d7f0e0e6a11", {42}),
        ("leaf-2a", set()),
        ("face", set()),
    ],
)
def test_the_names_in_a_certificate_that_are_datapath_ids(name, ids):
    assert named_datapath_ids({"subject": ((("commonName", name),),)}) == ids
    assert named_datapath_ids({"subjectAltName": (("DNS", name),)}) == ids


def test_a_peer_that_sends_rubbish_affects_no_other(daemon, caplog):
    rng = random.Random(0)
    with ScriptedSwitch(daemon.openflow, 1) as good:
        for _ in range(150):
            body = rng.choice([rng.randbytes, bytes])(rng.choice([0, 3, 8, 56, 200]))
            rubbish = rng.choice([body, frame(rng.randrange(30), body, rng.randrange(8))])
            dumps = {kind: lambda xid, b=body, k=kind: page(k, b, xid) for kind in (1, 7, 13)}
            spoiled = rng.sample(sorted(dumps.items()), rng.randrange(2))
            with ScriptedSwitch(daemon.openflow, 2, spoiled) as bad, suppress(OSError):
                bad.closed.wait(0.01)
                bad.socket.sendall(rubbish)
                bad.closed.wait(0.01)
        wait_until_in_sync(daemon, 1)
        assert not good.closed.is_set()
    assert not [record for record in caplog.records if record.exc_info]


@settings(max_examples=500)
@given(
    st.sampled_from(
        [
            (codec.flow_entries, dump_entry(STRAY, 5)),
            (
                codec.group_entries,
                b"\0\x48\1\0\0\0\0\5" + codec.add_group(5, Action("hash", (1, 2)))[16:],
            ),
        ]
    ),
    st.dictionaries(st.integers(0, 100), st.sampled_from([0, 1, 4, 8, 16, 255]), max_size=4),
)
def test_a_damaged_dump_is_read_or_called_malformed(sample, damage):
    read, entry = sample
    damaged = bytes(damage.get(index, byte) for index, byte in enumerate(entry))
    try:
        entries = list(read(page(FLOW_DUMP, damaged, 0)))
    except codec.MalformedError:
        assert damaged != entry
    else:
        assert entries
