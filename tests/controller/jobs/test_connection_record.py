import json

import pytest

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.connections import ConnectionRecord
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.jobs.sessions import JobSession
from hocket.controller.store.records import StoredRecords
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from support.fabrics import generated
from support.jobs import ring
from support.stores import MemoryStore

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
H1, H2 = FABRIC.hosts["h1"].address, FABRIC.hosts["h2"].address
RECORD = JobRecord(ring("a", "h1 h2 h3"), has_agents=True, reports_connections=True)


def opened(transport, src, dst, *ports):
    ends = FABRIC.hosts[f"h{src}"].address, FABRIC.hosts[f"h{dst}"].address
    protocol, dst_port = (UDP, 4791) if transport == "roce" else (TCP, 80)
    return {FiveTuple(protocol, *ends, port, dst_port) for port in ports}


async def record_of(store, by_rank, records=None):
    """What a new term knows once these ranks have reported."""
    session = JobSession(
        RECORD.nonce, 3, None, connections=by_rank, lives=dict.fromkeys(by_rank, 1)
    )
    stored, records = StoredRecords(store, store), {"a": RECORD} if records is None else records
    record = ConnectionRecord(
        FABRIC, records, {"a": session}, stored, BackgroundErrors(), lambda _: None
    )
    record.on_change("a")
    await record.take_changes()
    return record


async def test_tcp_goes_both_ways_and_counts_only_where_there_is_no_roce():
    tcp = opened("tcp", 1, 2, 7) | opened("tcp", 1, 3, 8)
    job = (await record_of(MemoryStore(), {0: tcp})).by_job["a"]
    assert job.by_pair["h2", "h1"].busy == (FiveTuple(TCP, H2, H1, 80, 7),)
    assert (len(job.by_pair), job.per_pair) == (4, 1)
    job = (await record_of(MemoryStore(), {0: tcp | opened("roce", 1, 2, 4, 5, 6)})).by_job["a"]
    assert [each.src_port for each in job.by_pair["h1", "h2"].busy] == [4, 5, 6]
    assert job.per_pair == 3


async def test_a_stored_report_stands_until_its_rank_speaks_and_goes_with_its_job():
    store = MemoryStore()
    record = await record_of(store, {0: opened("roce", 1, 2, 5, 6), 1: opened("roce", 2, 3, 7)})
    record.set_idle("a", record.by_job["a"].by_pair["h1", "h2"].busy[:1])
    await record.take_changes()
    assert (await record_of(store, {})).by_job == record.by_job
    job = (await record_of(store, {1: set()})).by_job["a"]
    assert [tuple(map(len, pair)) for pair in job.by_pair.values()] == [(1, 1)]
    assert not (await record_of(store, {}, records={})).by_job
    assert not store


async def test_a_pair_with_a_queue_pair_is_never_idle_as_a_whole():
    tcp, roce = opened("tcp", 1, 3, 8), opened("roce", 1, 2, 5, 6)
    record = await record_of(MemoryStore(), {0: tcp | roce})
    record.set_idle("a", tcp | roce)
    await record.take_changes()
    assert record.by_job["a"].by_pair["h1", "h2"] == (tuple(sorted(roce)), ())
    assert record.by_job["a"].by_pair["h1", "h3"] == ((), tuple(tcp))


async def test_a_record_of_the_last_release_is_read_whole():
    rows = [["roce", "h1", "h2", H1, H2, port, 4791] for port in (5, 6)]
    rows.append(["tcp", "h2", "h1", H2, H1, 7, 80])
    store, idle = MemoryStore(), [[17, H1, H2, 5, 4791]]
    store["connections/a"] = json.dumps({"nonce": RECORD.nonce, "ranks": [[0, rows]], "idle": idle})
    assert (await record_of(store, {})).by_job["a"].by_pair == {
        ("h1", "h2"): ((FiveTuple(UDP, H1, H2, 6, 4791),), (FiveTuple(UDP, H1, H2, 5, 4791),)),
        ("h2", "h1"): ((FiveTuple(TCP, H2, H1, 7, 80),), ()),
    }


@pytest.mark.parametrize("damage", [("4791", "99999"), (H2, "10.0.2"), ("]]", "")])
async def test_a_damaged_record_is_set_aside_and_reported_again(damage):
    store, by_rank = MemoryStore(), {0: opened("roce", 1, 2, 5)}
    whole = await record_of(store, by_rank)
    store["connections/a"] = store["connections/a"].replace(*damage)
    assert (await record_of(store, by_rank)).by_job == whole.by_job
    assert any(key.startswith("damaged/connections/a") for key in store)
