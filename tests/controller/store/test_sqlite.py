"""What can happen to a store's file, and where it may lie."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from hocket.controller.status.history.database import open_to_read, open_to_write
from hocket.controller.store import sqlite
from hocket.controller.store.base import StoreError
from hocket.emulation.waiting import wait_for
from support.commands import HOCKET
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring_request

FABRIC = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=1)
HARMS = {
    "deleted": lambda path, other: path.unlink(),
    "its log deleted": lambda path, other: path.with_name("db-wal").unlink(),
    "its folder deleted": lambda path, other: shutil.rmtree(path.parent),
    "moved": lambda path, other: path.rename(path.with_name("elsewhere")),
    "replaced": lambda path, other: other.replace(path),
    "overwritten": lambda path, other: shutil.copyfile(other, path),
    "emptied": lambda path, other: path.write_bytes(b""),
}


async def fill(store, **state):
    async with store.lead():
        await store.write(state)


def mount(monkeypatch, folder, kind):
    mounts = [*psutil.disk_partitions(all=True), SimpleNamespace(mountpoint=folder, fstype=kind)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)


@pytest.mark.parametrize("kind", ["ext4", "nfs4"])
@pytest.mark.parametrize("harm", HARMS)
async def test_all_that_was_acknowledged_outlasts_harm_to_the_file(
    opened, tmp_path, monkeypatch, harm, kind
):
    mount(monkeypatch, tmp_path, kind)
    path, other = tmp_path / "state" / "db", tmp_path / "other"
    await fill(opened(str(other)), theirs="1")
    await fill(store := opened(str(path)), earlier="1", gone="1")
    async with store.lead():
        await store.write({"before": "1", "gone": None})
        assert not await store.inspect()
        if (harm, kind) == ("its log deleted", "nfs4"):
            assert not path.with_name("db-wal").exists()
            return
        HARMS[harm](path, other)
        await store.write({"after": "1"})
        assert [each.kind for each in await store.inspect()] == ["store_rewritten"]
        assert (await opened(str(path)).load()).keys() == {"earlier", "before", "after"}
    if harm in ("replaced", "overwritten"):
        (aside,) = path.parent.glob("db.[0-9]*")
        assert await opened(str(aside)).load() == {"theirs": "1"}


@pytest.mark.parametrize("kind", ["ext4", "nfs4"])
@pytest.mark.parametrize("upkeep", ["", "VACUUM"])
async def test_upkeep_that_changes_no_record_is_no_incident(
    opened, tmp_path, monkeypatch, upkeep, kind
):
    mount(monkeypatch, tmp_path, kind)
    store = opened(str(path := tmp_path / "db"))
    async with store.lead():
        await store.write({"before": "1"})
        with closing(sqlite3.connect(path)) as tool:
            tool.executescript(f"{upkeep}; PRAGMA wal_checkpoint(TRUNCATE)")
        os.utime(path, (1, 1))
        await store.write({"after": "1"})
        assert not await store.inspect()
    assert (await store.load()).keys() == {"before", "after"}


async def test_a_write_that_the_deletion_overtakes_is_not_acknowledged(
    opened, tmp_path, monkeypatch
):
    path, apply = tmp_path / "db", sqlite._apply
    await fill(store := opened(str(path)), before="1")
    async with store.lead():
        with monkeypatch.context() as patch:
            patch.setattr(sqlite, "_apply", lambda *given: (path.unlink(), apply(*given)))
            with pytest.raises(StoreError, match="deleted or replaced during a write"):
                await store.write({"lost": "1"})
    assert await store.load() == {"before": "1"}


async def test_a_second_daemon_that_took_the_empty_place_is_left_alone(opened, tmp_path):
    first, second = (opened(str(tmp_path / "state" / "db")) for _ in range(2))
    async with first.lead():
        shutil.rmtree(tmp_path / "state")
        async with second.lead():
            await second.write({"second": "1"})
            with pytest.raises(StoreError, match="another Hocket is using this store"):
                await first.write({"first": "1"})
            assert await second.load() == {"second": "1"}


def test_an_idle_daemon_finds_its_store_gone_says_so_and_keeps_its_jobs(tmp_path):
    with LocalDaemon(tmp_path, FABRIC, policy="ecmp", history="off") as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h1"))
        for file in list(tmp_path.glob("hocket.db*")):
            file.unlink()
        wait_for(lambda: "store_rewritten" in str(daemon.state().incidents), "the incident")
    with LocalDaemon(tmp_path, FABRIC, policy="ecmp", history="off") as daemon:
        assert [job.name for job in daemon.state().jobs] == ["gpt"]


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_daemon_outlives_the_loss_of_the_folder_that_it_runs_in(tmp_path, is_deleted):
    given, log = LocalDaemon(tmp_path, FABRIC), tmp_path / "log"
    (folder := tmp_path / "state").mkdir()
    flags = ["--listen", given.address, "--openflow", given.openflow, "--http", "off"]
    command = [*HOCKET, "serve", given.fabric_path, *flags]
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr, cwd=folder) as daemon:
        try:
            wait_for(lambda: "serving" in log.read_text(), "the daemon to start", 120)
            moved = folder.rename(tmp_path / "moved")
            if is_deleted:
                shutil.rmtree(moved)
            given.call("SubmitJob", ring_request("gpt", "h0 h1"))
            daemon.send_signal(signal.SIGHUP)
            wait_for(lambda: log.read_text().count("serving") == 2, "the reload", 30)
            wait_for(lambda: given.job("gpt").flows, "a new worker to route the job", 120)
        finally:
            daemon.terminate()


@pytest.mark.parametrize("kind", ["nfs", "nfs4", "lustre", "cifs", "fuse.sshfs"])
@pytest.mark.parametrize("is_new", [True, False])
async def test_no_file_is_in_wal_mode_on_a_network_file_system(
    opened, tmp_path, monkeypatch, kind, is_new
):
    """The table of mounts is made up, since the tests have no file server."""
    (shared := tmp_path / "shared").mkdir()
    (tmp_path / "link").symlink_to(shared)
    store, history = opened(str(tmp_path / "link" / "db")), tmp_path / "link" / "history"
    if not is_new:
        await fill(store, old="1")
        open_to_write(history).close()
        assert (shared / "db").read_bytes()[18] == history.read_bytes()[18] == 2
    mount(monkeypatch, shared, kind)
    async with store.lead():
        await store.write({"new": "1"})
        with closing(open_to_write(history)), closing(open_to_read(history)):
            assert sorted(file.name for file in shared.iterdir()) == ["db", "db.lock", "history"]
        assert len(await store.load()) == 2 - is_new
