"""schema-1/ was written by a real daemon in the lab, and every release must open it whole."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

from hocket.controller.settings import read_settings
from hocket.controller.store.backup import restore
from hocket.controller.store.location import locate
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import JobState
from hocket.topology.document import load_fabric
from support.daemons import LocalDaemon

FOLDER = Path(__file__).with_name("schema-1")
PATHS = {
    "declared": ["h0 l0 s3 l1 h2", "h2 l1 s1 l2 h4", "h4 l2 s3 l0 h0"],
    "learned": ["h1 l0 s2 l2 h5", "h5 l2 s2 l0 h1"],
}


def check_opens_whole(folder, store):
    with LocalDaemon(folder, load_fabric(FOLDER / "fabric.json"), store=store) as daemon:
        wait_for(lambda: daemon.pipeline.replanner.queue.planned >= 0, "the first plan", 120)
        state = daemon.state()
        declared, learned = daemon.job("declared"), daemon.job("learned")
        assert daemon.pipeline.registry.get("declared").job.weight == 2
    assert {
        job.name: sorted(" ".join(path.nodes) for flow in job.flows for path in flow.paths)
        for job in state.jobs
    } == PATHS
    assert declared.profile_source == JobState.PROFILE_SOURCE_DECLARED
    assert learned.profile_source == JobState.PROFILE_SOURCE_LEARNED
    assert sum(phase.collective.size_bytes for phase in learned.profile.phases) == 2e4
    assert list(state.drained) == ["s0"]
    assert {(link.a, link.b) for link in state.links_down if link.reason == "down"} == {
        ("l0", "s1")
    }


def test_the_daemon_opens_the_first_releases_sqlite_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((FOLDER / "store.sql").read_text())
    check_opens_whole(tmp_path, str(tmp_path / "old.db"))


def test_the_first_releases_backup_restores_into_either_store(url, tmp_path):
    location = locate(read_settings(None, {"store": url}))
    asyncio.run(restore(location, FOLDER / "backup.json", replace=False))
    check_opens_whole(tmp_path, url)
