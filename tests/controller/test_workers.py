"""Real worker processes, and a daemon whose router misbehaves in one."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from hocket.controller import workers
from hocket.controller.workers import Worker, WorkerError
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.formats.units import parse_seconds
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest, FinishJobRequest
from hocket.routing.options import installed_policies
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring_request
from support.plugins import PLUGINS
from support.scripted_switch import ECHO, ECHO_REPLY, ScriptedSwitch, frame
from support.web import counting_switches

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=3)


def is_gone(pid):
    return not Path(f"/proc/{pid}").exists()


@pytest.fixture
def worker():
    worker = Worker(200e6)
    yield worker
    worker.stop()


async def test_results_and_errors_come_back_from_one_other_process(worker):
    pid = await worker.call(os.getpid)
    with pytest.raises(InputError, match="soon"):
        await worker.call(parse_seconds, "soon")
    assert await worker.call(os.getpid) == pid != os.getpid()


async def test_cancelling_a_call_kills_its_process(worker):
    pid = await worker.call(os.getpid)
    await worker.install(list)
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(worker.call(time.sleep, 300), 0.01)
    wait_for(lambda: is_gone(pid), "the worker to die")
    assert not worker.has_resident
    assert await worker.call(os.getpid) != pid


async def test_the_memory_cap_and_a_crash_are_errors_that_the_worker_outlives(worker):
    with pytest.raises(WorkerError, match="more than the 200 MB of --planning-memory"):
        await worker.call(bytearray, 400 * 10**6)
    with pytest.raises(WorkerError, match="died"):
        await worker.call(signal.raise_signal, signal.SIGKILL)
    assert await worker.call(len, "ok") == 2


@pytest.fixture
def freeze(monkeypatch):
    """Stops a process that the test's own workers started. It is soon taken for frozen."""
    monkeypatch.setattr(workers, "LOOK_S", 0.05)
    frozen = []

    def stop(pid):
        frozen.append(psutil.Process(pid))
        frozen[-1].suspend()

    yield stop
    for process in filter(psutil.Process.is_running, frozen):
        process.resume()


async def kinds_during(worker, call):
    task, seen = asyncio.ensure_future(call), set()
    while not (await asyncio.wait([task], timeout=0.01))[0]:
        seen.update(incident.id for incident in worker.incidents())
    assert not list(worker.incidents())
    return task.result(), seen


async def test_a_worker_that_died_while_idle_does_not_fail_the_next_call(worker):
    pid = await worker.call(os.getpid)
    os.kill(pid, signal.SIGKILL)
    assert await worker.call(os.getpid) != pid


async def test_a_call_that_is_stopped_before_it_is_read_starts_no_new_worker(worker):
    os.kill(await worker.call(os.getpid), signal.SIGSTOP)
    call = asyncio.ensure_future(worker.call(os.getpid))
    await asyncio.sleep(0)
    worker.stop()
    with pytest.raises(WorkerError):
        await call


async def test_a_worker_that_only_waits_is_not_taken_for_frozen(worker):
    pid = await worker.call(os.getpid)
    assert await kinds_during(worker, worker.call(time.sleep, 5 * workers.LOOK_S)) == (None, set())
    assert await worker.call(os.getpid) == pid


async def test_a_frozen_worker_is_an_incident_and_is_replaced(worker, freeze):
    freeze(pid := await worker.call(os.getpid))
    new, seen = await kinds_during(worker, worker.call(os.getpid))
    assert (new != pid, seen) == (True, {"worker_frozen/worker"})
    wait_for(lambda: is_gone(pid), "the frozen worker to die")


@pytest.fixture
def bare_daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(PLUGINS)])
    monkeypatch.chdir(tmp_path)
    installed_policies.cache_clear()
    with LocalDaemon(tmp_path, FABRIC, policy="moody") as daemon:
        yield daemon
    installed_policies.cache_clear()


@pytest.fixture
def daemon(bare_daemon):
    with counting_switches(bare_daemon, {}):
        yield bare_daemon


def submit(daemon, name, hosts, wait_s=0):
    request = ring_request(name, hosts)
    request.wait_seconds = wait_s
    return daemon.call("SubmitJob", request).receipt


def pending(daemon, wait_s=0):
    return daemon.call("AwaitInstalled", AwaitInstalledRequest(wait_seconds=wait_s)).pending


def test_a_router_that_raises_is_not_acknowledged_raises_an_alarm_and_is_retried(daemon):
    Path("mood").touch()
    submit(daemon, "raise:mood", "h0 h3")
    wait_for(lambda: "in a bad mood" in pending(daemon), "the failure", 120)
    assert submit(daemon, "healthy", "h1 h4", wait_s=50).installed
    state = daemon.state()
    assert (state.receipt.installed, state.jobs[0].installed) == (False, False)
    assert "in a bad mood" in state.jobs[0].note
    assert list(state.alarms) == [
        "could not plan routes for job 'raise:mood': the router is in a bad mood"
    ]
    Path("mood").unlink()
    assert pending(daemon, 50) == ""
    assert len(daemon.job("raise:mood").flows) == 2
    assert not daemon.state().alarms


def router_pid(daemon):
    return daemon.pipeline._router._process.awaited()[1]


def test_a_router_that_died_while_idle_costs_no_job_a_failure(daemon, caplog):
    assert submit(daemon, "first", "h0 h3", wait_s=50).installed
    os.kill(router_pid(daemon), signal.SIGKILL)
    assert submit(daemon, "second", "h1 h4", wait_s=50).installed
    assert "could not" not in caplog.text


@pytest.mark.slow
def test_a_frozen_router_and_fork_server_are_incidents_and_routing_goes_on(daemon, freeze):
    assert submit(daemon, "first", "h0 h3", wait_s=50).installed
    bystander = Worker(200e6)
    other = asyncio.run(bystander.call(os.getpid))
    router = psutil.Process(router_pid(daemon))
    workers.LOOK_S = 0.5  # The incident must last until the daemon next looks for any.
    freeze(router.ppid())
    freeze(router.pid)
    submit(daemon, "second", "h1 h4")
    for component in ("worker", "fork server"):
        wait_for(
            lambda name=component: name in (each.component for each in daemon.state().incidents),
            f"an incident of the {component}",
            60,
        )
    wait_for(lambda: daemon.job("second").installed, "routes", 200)
    wait_for(lambda: not daemon.state().incidents, "the incidents to end")
    bystander.stop()  # It has outlived its fork server, and can still be killed.
    wait_for(lambda: is_gone(other) or psutil.Process(other).status() == "zombie", "its end")


def test_a_job_that_takes_too_much_memory_harms_no_other(daemon):
    submit(daemon, "gorge", "h0 h3")
    wait_for(lambda: "--planning-memory" in daemon.job("gorge").note, "the cap", 120)
    assert submit(daemon, "healthy", "h1 h4", wait_s=50).installed


def test_a_plan_that_never_ends_holds_up_no_other_job_and_finishing_its_job_stops_it(daemon):
    def hung_worker():
        pid = wait_for(lambda: Path("pid").exists() and Path("pid").read_text(), "the router", 120)
        Path("pid").unlink()
        return pid

    submit(daemon, "hang:pid", "h0 h3 h5")
    first = hung_worker()
    assert submit(daemon, "healthy", "h1 h4", wait_s=50).installed
    second = hung_worker()
    assert is_gone(first)
    assert "being planned" in daemon.job("hang:pid").note
    assert daemon.call("FinishJob", FinishJobRequest(job="hang:pid", wait_seconds=50)).installed
    wait_for(lambda: is_gone(second), "the work to stop")
    assert daemon.job("healthy").installed


def test_echoes_are_answered_and_no_link_is_called_down_during_a_long_plan(bare_daemon):
    with ScriptedSwitch(bare_daemon.openflow, 1) as switch:
        submit(bare_daemon, "hang:pid", "h0 h3")
        wait_for(Path("pid").exists, "the router", 120)
        wait_for(lambda: any(each.in_sync for each in bare_daemon.state().switches), "the rules")
        switch.socket.sendall(frame(ECHO))
        wait_for(lambda: ECHO_REPLY in switch.received, "an answer")
        assert not bare_daemon.state().links_down
