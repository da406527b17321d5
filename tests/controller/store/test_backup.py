import asyncio
import json
import os
from contextlib import suppress

import pytest

from hocket.controller.api.history_answers import list_runs
from hocket.controller.settings import read_settings
from hocket.controller.status.history.database import open_to_write
from hocket.controller.store.backup import back_up, read_backup, restore, write_backup
from hocket.controller.store.location import locate
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.proto.v1.history_pb2 import ListRunsRequest
from support.commands import hocket, hocket_json
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring_request

STATE = {"jobs/größe": '{"a": 1}', "routes/large": "x" * 2_000_000, "empty": ""}
STATE |= {f"jobs/{number}": "{}" for number in range(300)}


@pytest.fixture
def file(tmp_path):
    write_backup(tmp_path / "backup.json", STATE)
    return tmp_path / "backup.json"


@pytest.fixture
def location(url):
    return locate(read_settings(None, {"store": url}))


def test_the_commands_carry_a_state_into_a_store_and_out_to_another(url, file, tmp_path):
    assert hocket_json("store", "restore", file, "--store", url)["jobs"] == 301
    config, copy = tmp_path / "hocket.yaml", tmp_path / "copy.json"
    config.write_text(f"store: {url}\n")
    assert "303 entries" in hocket("store", "backup", copy, "--config", config).stdout
    assert copy.read_bytes() == file.read_bytes()
    assert copy.stat().st_mode & 0o077 == 0
    asyncio.run(restore(tmp_path / "other.db", copy, replace=False))
    assert asyncio.run(back_up(tmp_path / "other.db", copy)).state == STATE


async def test_a_store_in_use_can_be_backed_up_but_not_restored_into(url, location, opened, file):
    store = opened(url)
    async with store.lead():
        await store.write({"key": "value"})
        with pytest.raises(InputError, match="another Hocket is using this store"):
            await restore(location, file, replace=True)
        await back_up(location, file)
    assert read_backup(file) == {"key": "value"}


async def test_what_a_store_holds_is_replaced_only_on_request(url, location, opened, file):
    store = opened(url)
    async with store.lead():
        await store.write({"key": "value"})
    with pytest.raises(InputError, match="not empty; --replace"):
        await restore(location, file, replace=False)
    assert await store.load() == {"key": "value"}
    await restore(location, file, replace=True)
    assert await store.load() == STATE


async def test_a_mistyped_store_does_not_empty_the_last_backup(location, file):
    with pytest.raises(InputError, match="there is no store here"):
        await back_up(location, file)
    assert read_backup(file) == STATE


async def test_a_backup_never_takes_the_place_of_another_file(file, tmp_path):
    store = tmp_path / "hocket.db"
    await restore(store, file, replace=False)
    with pytest.raises(InputError, match="exists and is not a backup"):
        await back_up(store, store)
    assert (await back_up(store, file)).state == STATE


def test_a_backup_that_fails_leaves_the_last_one(file, monkeypatch):
    def fail(_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        write_backup(file, {"key": "value"})
    assert read_backup(file) == STATE
    assert list(file.parent.iterdir()) == [file]


def test_a_backup_saved_again_by_another_tool_still_reads(file):
    file.write_text(json.dumps(json.loads(file.read_text()), ensure_ascii=False), "utf-16")
    assert read_backup(file) == STATE


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:5000], "damaged or cut short"),
        (lambda text: text.replace("xxx", "xyx", 1), "does not match its checksum"),
        (lambda text: text.replace('"empty": ""', '"empty": null'), "does not match its checksum"),
        (lambda text: text.replace('"state"', '"stale"'), "lacks its version, schema or state"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "a later Hocket"),
        (lambda text: text.replace('"schema": 1', '"schema": 99'), "a later Hocket"),
        (lambda text: "", "not a backup"),
        (lambda text: "[" * 100_000, "not a backup"),
        (lambda text: text.replace('"state":', '"state":' + "[" * 100_000), "nested too deeply"),
        (lambda text: '{"kind": "fat-tree"}', "not a backup"),
    ],
)
async def test_a_damaged_backup_changes_nothing(file, tmp_path, damage, cause):
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match=f"backup.json: .*{cause}"):
        await restore(tmp_path / "hocket.db", file, replace=True)
    assert not (tmp_path / "hocket.db").exists()


def runs_in(history):
    return [run.job for run in list_runs(history, ListRunsRequest()).runs]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A backup, taken by the command while the daemon runs, whose history has one job."""
    folder = tmp_path_factory.mktemp("recorded")
    fabric = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=1)
    with LocalDaemon(folder, fabric, policy="ecmp", history_interval=1) as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h1"))

        def is_recorded():
            with suppress(InputError):
                return runs_in(folder / "hocket.db.history")

        wait_for(is_recorded, "the job's history", 60)
        told = hocket_json("store", "backup", folder / "b.json", "--store", folder / "hocket.db")
    assert told["history"] == "included"
    return folder / "b.json"


def test_a_backup_carries_the_history_to_another_machine(recorded, tmp_path):
    hocket_json("store", "restore", recorded, "--store", tmp_path / "new" / "other.db")
    assert runs_in(tmp_path / "new" / "other.db.history") == ["gpt"]
    assert "jobs/gpt" in json.loads(recorded.read_text())["state"]


async def test_a_history_is_replaced_only_on_request_and_no_other_file_ever(recorded, tmp_path):
    history, notes = tmp_path / "history", tmp_path / "notes"
    open_to_write(history).close()
    notes.write_text("mine")
    assert "not restored" in (await restore(tmp_path / "db", recorded, False, history)).history
    assert "not restored" in (await restore(tmp_path / "db", recorded, True, notes)).history
    assert notes.read_text() == "mine"
    await restore(tmp_path / "db", recorded, True, history)
    assert runs_in(history) == ["gpt"]


async def test_a_backup_with_a_damaged_history_changes_nothing(recorded, tmp_path):
    (file := tmp_path / "backup.json").write_text(recorded.read_text().replace("AAAA", "AABA", 1))
    with pytest.raises(InputError, match="its history does not match its checksum"):
        await restore(tmp_path / "db", file, True, tmp_path / "history")
    assert list(tmp_path.iterdir()) == [file]
