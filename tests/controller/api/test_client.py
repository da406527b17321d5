"""Every client leaves a frozen leader, and tells a slow or refusing daemon from an absent one."""

import asyncio
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from unittest.mock import patch

import pytest

from hocket.agent import Agent, GrantWatcher, grants
from hocket.agent.relay import link
from hocket.cli import remote
from hocket.controller.api.client import connect
from hocket.controller.store.base import StoreError
from hocket.controller.store.sqlite import SqliteStore
from hocket.emulation.waiting import wait_for
from hocket.proto import leader
from hocket.proto.v1.controller_pb2 import GetStateRequest, SubmitJobRequest
from hocket.proto.v1.planner_pb2 import Grant, GrantRequest
from support.cluster import cluster_file, job_request
from support.commands import HOCKET
from support.daemons import LocalDaemon, free_address
from support.lab import leaf_spine


def local(folder):
    cluster = cluster_file(folder, ("h[0-3]", "A100-40", 2), rescale="60s")
    return LocalDaemon(folder, leaf_spine(3, 2, 2), cluster=cluster, policy="ecmp")


def copy_store(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def complaint_about(address, method, request, timeout_s=30):
    with pytest.raises(SystemExit) as stopped, remote.controller(address, None, None) as stub:
        getattr(stub, method)(request, timeout=timeout_s)
    return str(stopped.value)


def test_every_client_leaves_a_frozen_leader(tmp_path, monkeypatch):
    # With these out of the way, only the pings can find the frozen one out.
    monkeypatch.setattr(grants, "_STREAM_S", 600)
    monkeypatch.setattr(link, "SILENCE_S", 600)
    monkeypatch.setattr(leader, "_PATIENCE_WITH_ONE_ADDRESS_MS", 500)
    successor, address = local(tmp_path), free_address()
    both = f"{address},{successor.address}"
    command = [*HOCKET, "serve", successor.fabric_path, "--store", tmp_path / "first.db"]
    command += ["--cluster", successor.flags["cluster"], "--policy", "ecmp"]
    command += ["--listen", address, "--openflow", free_address(), "--http", "off"]
    with subprocess.Popen(command) as first, connect(both) as client:
        try:
            request = job_request("filler", 1e6, None, {2: 1, 8: 4})
            client.ScheduleJob(request, wait_for_ready=True, timeout=120)
            stream = client.WatchGrant(GrantRequest(job="filler"), timeout=120)
            assert next(stream).state == Grant.STATE_RUNNING
            with (
                GrantWatcher("filler", both) as watcher,
                Agent(job="plain", rank=0, ranks=1, address="h5", controller=both) as agent,
                connect(both) as caller,
            ):
                assert watcher.wait_for_hosts(30)
                assert agent._link.ordered.wait(30)
                caller.GetState(GetStateRequest(), timeout=30)
                copy_store(tmp_path / "first.db", tmp_path / "hocket.db")
                first.send_signal(signal.SIGSTOP)
                with successor:
                    caller.ScheduleJob(job_request("urgent", 100, 170, {4: 1}), timeout=60)
                    wait_for(lambda: watcher.should_checkpoint, "the word to checkpoint")
                    assert Grant.STATE_CHECKPOINT in (grant.state for grant in stream)
                    assert watcher.release(7)
                    wait_for(lambda: successor.job("plain").agents_connected, "the agent")
                    with connect(both) as newcomer:
                        assert len(newcomer.GetState(GetStateRequest(), timeout=30).jobs) == 3
            assert "frozen" in complaint_about(address, "GetState", GetStateRequest())
        finally:
            first.kill()


def test_a_slow_or_refusing_daemon_is_not_called_absent(tmp_path, monkeypatch):
    monkeypatch.setattr(leader, "_PING_EVERY_MS", 100)
    monkeypatch.setattr(leader, "_PATIENCE_MS", 1000)
    submit = "SubmitJob", SubmitJobRequest(name="job", hosts=["h4", "h5"])
    assert "is `hocket serve` running?" in complaint_about(free_address(), *submit)
    with local(tmp_path) as daemon:
        with patch.object(SqliteStore, "write", side_effect=StoreError("etcd: failed to connect")):
            said = complaint_about(f"{daemon.address},{free_address()}", *submit)
        assert "is running but refused the call\netcd: failed to connect" in said

        daemon.loop.call_soon_threadsafe(time.sleep, 3)
        said = complaint_about(f"{daemon.address},{free_address()}", *submit, timeout_s=2)
        assert "is running but did not answer in time" in said


def test_a_watcher_leaves_a_leader_that_answers_only_pings(tmp_path, monkeypatch):
    monkeypatch.setattr(grants, "_STREAM_S", 0.5)
    (tmp_path / "other").mkdir()
    with local(tmp_path) as stuck, local(tmp_path / "other") as other:
        stuck.call("ScheduleJob", job_request("job", 10, None, {2: 1}))
        other.call("ScheduleJob", job_request("job", 20, None, {2: 1}))
        with GrantWatcher("job", f"{stuck.address},{other.address}") as watcher:
            assert watcher.wait_for_hosts(30).steps == 10

            async def block_the_loop():
                wait_for(lambda: watcher.grant.steps == 20, "the watcher to move on")

            asyncio.run_coroutine_threadsafe(block_the_loop(), stuck.loop).result()
