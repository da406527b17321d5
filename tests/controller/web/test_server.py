import asyncio
import http.client
import json
import signal
import socket
import subprocess
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from hocket.controller.api.client import connect
from hocket.controller.configuration import configure
from hocket.controller.settings import Settings
from hocket.controller.store.sqlite import SqliteStore
from hocket.controller.web.server import WebServer
from hocket.controller.web.watch import Watch
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from support.commands import HOCKET
from support.daemons import free_address
from support.fabrics import generated
from support.jobs import ring_request
from support.scripted_switch import ScriptedSwitch
from support.web import WebDaemon, fetch

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
TOKEN = "the-operators-own-token"


def status(address, path):
    with suppress(ConnectionError):
        return fetch(address, path).status


def test_a_replica_that_does_not_lead_is_healthy_and_not_ready(tmp_path, monkeypatch):
    terms, may_lead, lead = [], asyncio.Event(), SqliteStore.lead

    class Election:
        def __init__(self, store):
            self.leading = lead(store)

        async def __aenter__(self):
            if terms:
                await may_lead.wait()
            terms.append(await self.leading.__aenter__())
            return terms[-1]

        async def __aexit__(self, *error):
            return await self.leading.__aexit__(*error)

    monkeypatch.setattr(SqliteStore, "lead", lambda store: Election(store))
    with WebDaemon(tmp_path, FABRIC, policy="ecmp") as daemon:
        first_term = daemon.data("live")["term"]
        assert daemon.series("hocket_leader") == [1]
        daemon.in_loop(terms[0].lost.set)
        wait_for(lambda: status(daemon.http, "/readyz") == 503, "it to step down")
        assert [status(daemon.http, path) for path in ("/healthz", "/", "/data/live")] == [
            200,
            200,
            503,
        ]
        assert daemon.series("hocket_leader") == [0]
        assert daemon.series("hocket_jobs") == []
        daemon.in_loop(may_lead.set)
        wait_for(lambda: status(daemon.http, "/readyz") == 200, "it to lead again")
        assert daemon.data("live")["term"] != first_term


def test_a_reload_keeps_connections_follows_a_new_address_and_survives_a_bad_one(tmp_path, caplog):
    def reload(**flags):
        before = daemon.pipeline
        daemon.flags |= flags
        daemon.in_loop(daemon.daemon.reload)
        wait_for(lambda: daemon.pipeline not in (None, before), "the reload")

    def ask(connection):
        connection.request("GET", "/readyz")
        return connection.getresponse().read()

    with WebDaemon(tmp_path, FABRIC, policy="ecmp") as daemon:
        with closing(http.client.HTTPConnection(daemon.http, timeout=30)) as connection:
            assert ask(connection) == b"ok\n"
            reload(shadow=True)
            assert ask(connection) == b"ok\n"
            moved = free_address()
            reload(http=moved)
            with pytest.raises(ConnectionError):
                ask(connection)
        assert status(moved, "/readyz") == 200
        with socket.create_server(("127.0.0.1", 0)) as taken:
            reload(http=f"127.0.0.1:{taken.getsockname()[1]}")
        assert "kept the old configuration: --http" in caplog.text
        assert status(moved, "/readyz") == 200


async def test_a_busy_address_that_nobody_asked_for_is_only_a_warning(tmp_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        daemon = WebDaemon(tmp_path, FABRIC, http=f"127.0.0.1:{taken.getsockname()[1]}")
        config = configure(None, daemon.flags)
        as_default = Settings.model_construct(set(), **dict(config.settings))
        await WebServer(config).listen(replace(config, settings=as_default))
    assert f"no web page or metrics: --http {daemon.http}: in use" in caplog.text


async def test_viewers_share_one_answer_even_if_the_first_hangs_up():
    watch, made, finish = Watch(*[None] * 11), [], asyncio.Event()

    async def make():
        made.append(b"answer")
        await finish.wait()
        return made[-1]

    first, *others = (asyncio.create_task(watch.shared("key", 0, make)) for _ in range(20))
    await asyncio.sleep(0)
    first.cancel()
    finish.set()
    assert set(await asyncio.gather(*others)) == {b"answer"}
    assert len(made) == 1
    await asyncio.sleep(0.01)
    await watch.shared("key", 0, make)
    assert len(made) == 2


def test_hocket_serve_logs_json_with_fields_and_no_secret(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    given = WebDaemon(tmp_path, FABRIC, token_file=tmp_path / "token", policy="ecmp")
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in given.flags.items()][1:]
    command = [*HOCKET, "serve", given.fabric_path, *flags, "--log-format", "json"]
    log = tmp_path / "log"
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
        try:
            wait_for(lambda: status(given.http, "/readyz") == 200, "it to be ready", 120)
            with connect(given.address, TOKEN) as stub:
                job_token = stub.SubmitJob(ring_request("gpt", "h0 h2"), timeout=60).token
                for name in (TOKEN, job_token):  # A slip: a secret given as a name.
                    stub.SubmitJob(ring_request(name, "h1 h3"), timeout=60)
                    stub.FinishJob(FinishJobRequest(job=name), timeout=60)
                stub.FinishJob(FinishJobRequest(job="gpt"), timeout=60)
            with ScriptedSwitch(given.openflow, FABRIC.switches["l0"].dpid):
                wait_for(lambda: "connected from" in log.read_text(), "the switch")
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    lines = list(map(json.loads, log.read_text().splitlines()))
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert {line["job"] for line in lines if "job" in line} == {"gpt", "[hidden]"}
    assert {line["switch"] for line in lines if "switch" in line} == {"l0"}
    assert TOKEN not in log.read_text()
    assert job_token not in log.read_text()
