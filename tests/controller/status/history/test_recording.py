"""History kept by the real daemon."""

import time
from contextlib import suppress
from types import SimpleNamespace

import grpc

from hocket.agent import Agent
from hocket.agent.rank.batches import batch_of
from hocket.controller.settings import Settings
from hocket.controller.status.history import recorder
from hocket.emulation.waiting import wait_for
from hocket.proto.v1 import history_pb2 as pb
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.commands import hocket, hocket_json
from support.daemons import refused
from support.history import FABRIC, SHARED
from support.jobs import ring_request
from support.steps import records_of, step
from support.web import WebDaemon, counting_switches


def recorded(daemon, call, request, token=None):
    """The reply, or None while the writer has not come that far."""
    with suppress(grpc.RpcError):
        return daemon.call(call, request, token)


def runs(daemon):
    found = recorded(daemon, "ListRuns", pb.ListRunsRequest())
    return {run.job: run for run in found.runs} if found else {}


def test_who_shared_a_link_is_known_after_the_jobs_have_ended_and_the_daemon_restarted(tmp_path):
    with (
        WebDaemon(tmp_path, FABRIC, history_interval=1) as daemon,
        counting_switches(daemon, {2 * SHARED: 7e6}),
    ):
        daemon.submit(ring_request("gpt", "h0 h2", size_bytes=2.5e5))
        daemon.submit(ring_request("t5", "h1 h3", size_bytes=2.5e5))
        daemon.call("Drain", DrainRequest(target=["s1"], wait_seconds=30))
        daemon.measure(gpt=0.5, t5=0.5)
        slowed_at = time.time()

        def measured_since():
            request = pb.GetLoadAtRequest(question={"place": ["l0", "s0"]}, at=time.time())
            then = recorded(daemon, "GetLoadAt", request)
            is_new = then and then.since > slowed_at
            return is_new and then.load.channels[0].measured_bps and then.since

        at = wait_for(measured_since, "a sample") + 0.01
        for job in ("gpt", "t5"):
            daemon.call("FinishJob", FinishJobRequest(job=job))
        wait_for(lambda: runs(daemon)["t5"].state == "ended", "the end to be recorded")

    with WebDaemon(tmp_path, FABRIC) as daemon:
        asking = "--controller", daemon.address
        up, _ = hocket_json("links", "l0", "s0", "--at", at, *asking)["channels"]
        assert (up["jobs"], 5e6 < up["measured_bps"] < 9e6) == (["gpt", "t5"], True)
        text = hocket("explain", "t5", "--at", at, *asking).stdout
        assert "500 ms measured" in text
        assert "of job 'gpt'" in text
        rows = [line.split() for line in hocket("history", "jobs", *asking).stdout.splitlines()]
        assert {row[0] for row in rows if "1.25" in row} == {"gpt", "t5"}
        assert runs(daemon)["t5"].lost_gpu_hours > 0

        events = daemon.call(
            "ListEvents", pb.ListEventsRequest(place=["l0", "s1"], until=at)
        ).events
        assert [event.kind for event in events] == ["fault", "moves"]
        assert "is drained" in events[1].summary
        with refused("OUT_OF_RANGE", "the history reaches from"):
            daemon.call("GetLoadAt", pb.GetLoadAtRequest(at=at - 1e6))
        with refused("INVALID_ARGUMENT", "Unix time"):
            daemon.call("GetLoadAt", pb.GetLoadAtRequest(at=float("nan")))


def test_a_late_rank_is_recorded_and_costs_the_network_nothing(tmp_path):
    with WebDaemon(tmp_path, FABRIC, history_interval=1) as daemon:
        daemon.submit(ring_request("gpt", "h0 h2", size_bytes=2.5e5))
        with Agent(job="gpt", rank=0, ranks=2, address="h0", controller=daemon.address):
            session = wait_for(lambda: daemon.pipeline.sessions.by_job.get("gpt"), "the agent")
            for rank, compute_s in enumerate((0.2, 0.6)):
                work = [compute_s, ("all_reduce", 2.5e5, range(2))]
                steps = [step(n, work, waited_s=0.8 - compute_s) for n in range(1, 12)]
                session.report(rank, records_of(batch_of(steps, 1), 2), time.monotonic())
            wait_for(lambda: session.stragglers.delays, "a review of the steps")
            daemon.measure(gpt=0.8)
            wait_for(lambda: runs(daemon) and runs(daemon)["gpt"].worst_slowdown > 1.9, "a sample")
            before = runs(daemon)["gpt"]
            wait_for(lambda: runs(daemon)["gpt"].gpu_hours > before.gpu_hours, "another")
            assert runs(daemon)["gpt"].lost_gpu_hours - before.lost_gpu_hours < 1e-6
            told = daemon.call(
                "ExplainAt", pb.ExplainAtRequest(question={"job": "gpt"}, at=time.time())
            )
            assert (told.explanation.findings[0].cause, told.explanation.findings[0].rank) == (
                "late_rank",
                1,
            )


def test_a_damaged_history_raises_an_alarm_and_stops_nothing_else(tmp_path):
    (path := tmp_path / "hocket.db.history").write_text("damaged" * 100)
    with WebDaemon(tmp_path, FABRIC, history_interval=1) as daemon:

        def alarms():
            return [alarm for alarm in daemon.state().alarms if "could not keep history" in alarm]

        daemon.submit(ring_request("gpt", "h0 h2"))
        assert str(path) in wait_for(alarms, "the alarm")[0]
        assert path.read_text() == "damaged" * 100
        path.unlink()
        wait_for(lambda: "gpt" in runs(daemon) and not alarms(), "a new history")


def test_a_step_of_the_wall_clock_begins_a_new_spell(tmp_path, monkeypatch):
    with WebDaemon(tmp_path, FABRIC, history_interval=1) as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h2"))
        wait_for(lambda: runs(daemon), "the job")
        later = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + 3600})
        monkeypatch.setattr(recorder, "time", later)
        wait_for(lambda: runs(daemon)["gpt"].until > time.time() + 3000, "the new time")
        assert runs(daemon)["gpt"].gpu_hours < 0.5
        with refused("OUT_OF_RANGE", "nothing was recorded"):
            daemon.call("GetLoadAt", pb.GetLoadAtRequest(at=time.time() + 1800))


def test_a_jobs_token_opens_only_its_own_past(tmp_path):
    (tmp_path / "token").write_text(operator := "0123456789abcdef")
    with WebDaemon(tmp_path, FABRIC, token_file=tmp_path / "token") as daemon:
        token = daemon.call("SubmitJob", ring_request("gpt", "h0 h2"), operator).token

        def request(job):
            return pb.ExplainAtRequest(question={"job": job}, at=time.time())

        wait_for(lambda: recorded(daemon, "ExplainAt", request("gpt"), token), "its own run")
        for call, asked in {
            "ExplainAt": request("t5"),
            "GetLoadAt": pb.GetLoadAtRequest(),
            "ListRuns": pb.ListRunsRequest(),
            "ListEvents": pb.ListEventsRequest(),
        }.items():
            with refused("PERMISSION_DENIED"):
                daemon.call(call, asked, token)


def test_history_lies_beside_the_store_and_never_in_etcd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Settings(store="/srv/a.db").history_path.as_posix() == "/srv/a.db.history"
    assert Settings(store="etcd://127.0.0.1:1/pod/7").history_path == tmp_path / "pod-7.history"
    with WebDaemon(tmp_path, FABRIC, history="off") as daemon, refused("OUT_OF_RANGE", "off"):
        daemon.call("ListRuns", pb.ListRunsRequest())
    assert not list(tmp_path.glob("*.history"))
