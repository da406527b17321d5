"""What can go wrong between a replica and real etcd."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import grpc
import pytest
from aetcd import rpc

from hocket.controller.configuration import configure
from hocket.controller.daemon import Daemon
from hocket.controller.store import etcd as etcd_store
from hocket.controller.store import etcd_quota, etcd_term
from hocket.controller.store.base import StoreError
from hocket.controller.store.etcd_cluster import Attempts, Cluster
from hocket.emulation.waiting import wait_for
from support.certificates import issue
from support.daemons import LocalDaemon, refused
from support.etcd import Etcd
from support.fabrics import generated
from support.jobs import ring_request
from support.scripted_switch import ECHO, FEATURES, HELLO, ScriptedSwitch

pytestmark = pytest.mark.etcd

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
LARGE = "x" * 2_500_000


def intercept_writes(monkeypatch, around):
    """Calls `around(send)` in place of sending each transaction of a leader."""
    transact = Cluster.transact

    def intercepted(cluster, conditions, *rest):
        def send():
            return transact(cluster, conditions, *rest)

        return around(send) if len(conditions) == 1 else send()

    monkeypatch.setattr(Cluster, "transact", intercepted)


async def test_replicas_that_start_together_lead_in_turn(etcd, opened):
    url, generations = etcd.url(), []

    async def replica(store):
        async with store.lead() as term:
            generations.append(term.generation)
            count = int((await store.load()).get("count", 0))
            await asyncio.sleep(0.05)
            await store.write({"count": str(count + 1)})

    await asyncio.gather(*(replica(opened(url)) for _ in range(4)))
    assert generations == [1, 2, 3, 4]
    assert await opened(url).load() == {"count": "4"}


async def test_etcd_refuses_a_leader_that_does_not_know_it_was_replaced(etcd, opened, monkeypatch):
    monkeypatch.setattr(etcd_term.EtcdTerm, "_renew_forever", lambda term: None)
    url = etcd.url()
    old, new = opened(url, store_lease=60), opened(url, store_lease=60)
    async with old.lead() as term:
        await old.write({"key": "old"})
        etcd.revoke_leader(url)
        async with new.lead():
            await new.write({"key": "new"})
            assert term.is_held()
            with pytest.raises(StoreError, match="no longer leads"):
                await old.write({"key": "late"})
            with pytest.raises(StoreError, match="no longer leads"):
                await term.outrank(2)
            await asyncio.wait_for(term.lost.wait(), 10)
            assert await new.load() == {"key": "new"}


async def test_a_leader_knows_by_its_own_clock_that_its_lease_may_be_gone(etcd, opened):
    store = opened(etcd.url())
    async with store.lead() as term:
        later = time.monotonic() + 3
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: later)
            assert not term.is_held()
        assert not term.is_held()
        with pytest.raises(StoreError):
            await store.write({"key": "late"})


async def test_a_busy_event_loop_keeps_the_lease_and_a_stuck_one_loses_it(
    etcd, opened, monkeypatch
):
    async with opened(etcd.url(), store_lease=2).lead() as term:
        time.sleep(2.2)  # noqa: ASYNC251
        assert term.is_held()
        monkeypatch.setattr(etcd_term, "STUCK_S", 1.0)
        wait_for(lambda: not term.is_held(), "the term to end", 5)


async def test_the_next_leader_starts_above_a_generation_that_was_outranked(etcd, opened):
    store = opened(etcd.url())
    async with store.lead() as term:
        await term.outrank(500)
        await term.outrank(7)
        await term.outrank(2**64 - 9)  # Just behind zero, as switches see it.
        assert term.generation == 501
    async with store.lead() as term:
        assert term.generation == 502


async def test_a_write_sent_again_applies_once_and_a_late_copy_never(etcd, opened, monkeypatch):
    store, copies = opened(etcd.url()), []

    def lose_the_first_answer(send):
        copies.append(send)
        send()
        return send()

    intercept_writes(monkeypatch, lose_the_first_answer)
    async with store.lead() as term:
        await store.write({"key": LARGE})
        await store.write({"key": None, "other": "kept"})
        assert not any(send().succeeded for send in copies)
        assert await store.load() == {"other": "kept"}
        assert term.is_held()


@pytest.mark.parametrize("arrives", [False, True])
async def test_a_write_cut_off_at_any_step_is_whole_or_absent_and_ends_the_term(
    etcd, opened, arrives
):
    before, after = {"big": "old", "gone": "old"}, {"big": LARGE}
    outcomes = []
    for step in range(5):  # Three of parts, the commit, and the removal of the old parts.
        url, steps = etcd.url(), iter(range(step, -9, -1))

        def cut_off(send, steps=steps):
            if next(steps):
                return send()
            if arrives:
                send()
            raise StoreError("no answer")

        store = opened(url)
        async with store.lead() as term:
            await store.write(before)
            with pytest.MonkeyPatch.context() as patch:
                intercept_writes(patch, cut_off)
                write = store.write(after | {"gone": None})
                (error,) = await asyncio.gather(write, return_exceptions=True)
            assert not term.is_held()
        async with store.lead():
            await store.write({"next": "1"})
            state = await store.load()
        assert state.pop("next")
        assert state == after or (error and state == before)
        outcomes.append(state == after)
        kept = etcd.entries(url, "state/")
        assert len({name.rpartition(":")[0] for name in kept}) == len(state) + 1
    assert outcomes == [False, False, False, arrives, True]


@pytest.mark.parametrize("fault", [Etcd.kill, Etcd.freeze])
async def test_the_loss_of_etcds_own_leader_changes_nothing(etcd, opened, fault):
    leader = etcd.leader()
    url = etcd.url().replace("//", f"//{leader},")
    store = opened(url)
    async with store.lead() as term:
        await store.write({"key": "0"})
        fault(etcd, leader)
        until, count = time.monotonic() + 3.2, 0
        while time.monotonic() < until:
            count += 1
            await store.write({"key": str(count)})
            await asyncio.sleep(0.05)
        assert term.is_held()
        assert await store.load() == {"key": str(count)}


def test_without_a_quorum_a_daemon_refuses_writes_steps_down_and_comes_back(etcd, tmp_path):
    with LocalDaemon(tmp_path, FABRIC, store=etcd.url(), store_lease=2, policy="ecmp") as daemon:
        daemon.call("SubmitJob", ring_request("before", "h0 h3"))
        etcd.kill(*etcd.members[1:])
        with refused("UNAVAILABLE"):
            daemon.call("SubmitJob", ring_request("during", "h1 h2"))
        wait_for(lambda: not daemon.pipeline, "the daemon to step down")
        etcd.heal()
        wait_for(lambda: daemon.pipeline, "the daemon to lead again")
        daemon.call("SubmitJob", ring_request("after", "h1 h2"))
        in_memory = {job.name for job in daemon.state().jobs}
        stored = etcd.entries(daemon.flags["store"], "state/jobs/")
    assert in_memory == {name.partition(":")[0] for name in stored} >= {"before", "after"}


async def test_a_follower_outlives_a_reload_that_names_a_bad_store(etcd, opened, tmp_path, caplog):
    local = LocalDaemon(tmp_path, FABRIC, store=etcd.url(), policy="ecmp")
    daemon = Daemon(lambda: configure(None, local.flags))
    async with opened(local.flags["store"]).lead():
        running = asyncio.create_task(daemon.run())
        local.flags["store"] = str(tmp_path)
        await asyncio.sleep(0.2)
        daemon.reload()
        await asyncio.to_thread(wait_for, lambda: "kept the old" in caplog.text, "a refusal")
        assert not daemon.pipeline
    await asyncio.to_thread(wait_for, lambda: daemon.pipeline, "the follower to take over")
    running.cancel()
    await asyncio.wait([running])


async def test_a_follower_keeps_a_switch_idle_and_uses_that_connection_later(
    etcd, opened, tmp_path
):
    local = LocalDaemon(tmp_path, FABRIC, store=etcd.url(), policy="ecmp")

    def dial():
        with suppress(ConnectionRefusedError):
            return ScriptedSwitch(local.openflow, dpid=1)

    async with opened(local.flags["store"]).lead():
        running = asyncio.create_task(Daemon(lambda: configure(None, local.flags)).run())
        switch = await asyncio.to_thread(wait_for, dial, "the follower to listen")
        await asyncio.sleep(0.3)
        assert set(switch.received) <= {HELLO, ECHO}
    with switch:
        await asyncio.to_thread(wait_for, lambda: FEATURES in switch.received, "its use")
    running.cancel()
    await asyncio.wait([running])


@pytest.mark.parametrize(
    ("neighbour", "asked", "compacts"),
    [
        (None, None, True),
        (None, False, False),
        ("a", None, False),
        ("z", None, False),
        ("a", True, True),
    ],
)
async def test_history_is_trimmed_across_short_terms_unless_others_share_it(
    opened, monkeypatch, neighbour, asked, compacts
):
    monkeypatch.setattr(etcd_store, "HISTORY_BYTES", 50_000)
    with Etcd(1, "--heartbeat-interval=10", "--election-timeout=50") as etcd:
        url, revisions = etcd.url("hocket"), []
        if neighbour:
            etcd.put(etcd.url(neighbour), "key", b"theirs")
        store = opened(url, store_compact=asked)
        for _ in range(12):
            async with store.lead():
                await store.write({"key": "x" * 10_000})
            (entry,) = etcd.entries(url, "state/").values()
            revisions.append(entry.mod_revision)
        assert etcd.entries(url, "state/", revisions[-3])
        with pytest.raises(grpc.RpcError, match="compacted") if compacts else nullcontext():
            assert etcd.entries(url, "state/", revisions[0])


async def test_an_etcd_that_fills_is_an_incident_long_before_it_refuses(opened, monkeypatch):
    monkeypatch.setattr(etcd_quota, "_READ_EVERY_S", 0)
    with Etcd(1, "--quota-backend-bytes=4000000", "--backend-batch-interval=5ms") as small:
        store, written = opened(small.url()), 0
        async with store.lead():
            while not (found := await store.inspect()):
                await store.write({"key": "x" * 100_000})
                written += 100_000
                await asyncio.sleep(0.02)
    assert 1.5e6 < written < 3e6
    assert (found[0].kind, found[0].component) == ("store_filling", small.members[0])


async def test_a_store_deleted_from_etcd_acknowledges_no_write(etcd, opened):
    store = opened(etcd.url("deleted"))
    async with store.lead() as term:
        await store.write({"key": "before"})
        everything = rpc.DeleteRangeRequest(key=b"/deleted/", range_end=b"/deleted0")
        etcd.call(rpc.KVStub, "DeleteRange", everything)
        with pytest.raises(StoreError):
            await store.write({"key": "value"})
        await asyncio.wait_for(term.lost.wait(), 10)


class Learner(grpc.GenericRpcHandler):
    """It answers every call as a learner of etcd 3.6 does, where Debian's etcd says UNAVAILABLE."""

    def service(self, _):
        refusal = grpc.StatusCode.FAILED_PRECONDITION, "etcdserver: rpc not supported for learner"
        return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort(*refusal))


async def test_a_learner_among_the_members_costs_no_term_and_no_write(etcd, opened):
    learner = grpc.server(ThreadPoolExecutor(2), [Learner()])
    port = learner.add_insecure_port("127.0.0.1:0")
    learner.start()
    try:
        store = opened(etcd.url().replace("://", f"://127.0.0.1:{port},"), store_lease=2)
        async with store.lead(wait=False) as term:
            for number in range(25):  # This outlasts the lease, whose renewals ask every member.
                await store.write({"key": str(number)})
                await asyncio.sleep(0.1)
            assert term.is_held()
    finally:
        learner.stop(None)


async def test_a_full_etcd_refuses_writes_and_its_leader_leads_on(opened):
    with Etcd(1, "--quota-backend-bytes=2000000", "--election-timeout=500") as small:
        store, stored = opened(small.url()), {}
        async with store.lead() as term:
            for number in range(100):
                change = {str(number): "x" * 200_000}
                (error,) = await asyncio.gather(store.write(change), return_exceptions=True)
                if error:
                    break
                stored |= change
                await asyncio.sleep(0.02)
            assert "database space exceeded" in str(error)
            assert term.is_held()
            assert await store.load() == stored


async def test_mutual_tls(opened, tmp_path):
    ca, stranger = issue(tmp_path, "ca")[0], issue(tmp_path, "stranger")[0]
    cert, key = issue(tmp_path, "member", "ca")
    flags = f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={ca}"
    with Etcd(1, *flags, "--client-cert-auth", "--election-timeout=500", scheme="https") as secured:
        url = secured.url()
        cert, key = issue(tmp_path, "replica", "ca")
        store = opened(url, store_ca=ca, store_cert=cert, store_key=key)
        async with store.lead(wait=False):
            await store.write({"key": "value"})
            assert await store.load() == {"key": "value"}
            assert not await store.inspect()
            assert store._quota._sizes
        for wrong in ({"store_ca": ca}, {"store_ca": stranger, "store_cert": cert}):
            cluster = opened(url, **wrong, store_key=wrong.get("store_cert") and key)._cluster
            with pytest.raises(StoreError, match="no quorum of members answers"):
                cluster.read(cluster.get("schema"), attempts=Attempts(0.3))
