"""A server's stream: ranks of several jobs, their connections, and jobs that share a name."""

import queue
from contextlib import contextmanager
from itertools import count

import grpc
import pytest

from hocket.controller.jobs import sessions
from hocket.emulation.waiting import wait_for
from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1.agent_pb2_grpc import AgentsStub
from hocket.proto.v1.controller_pb2 import FinishJobRequest, JobState
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring_request
from support.relays import queue_pair

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
TOKEN = "the-operators-own-token"
CODES = {code.value[0]: code.name for code in grpc.StatusCode}
LIVES = count(1)


@contextmanager
def relay(daemon):
    """Yields a function that sends one message, and returns its answer."""
    outbox, sequences = queue.Queue(), count(1)
    with grpc.insecure_channel(daemon.address) as channel:
        directives = AgentsStub(channel).Relay(iter(outbox.get, None), 60)

        def say(*ranks, **fields):
            outbox.put(pb.RelayMessage(sequence=next(sequences), ranks=ranks, **fields))
            return next(directive for directive in directives if directive.acknowledged)

        try:
            yield say
        finally:
            outbox.put(None)


def hello(number, host, token="", opened=(), **fields):
    fields = {"job": "101", "ranks": 1, "life": next(LIVES)} | fields
    said = pb.Hello(address=host, **fields)
    return pb.RankMessage(attachment=number, token=token, hello=said, opened=opened)


def run(scheduler_job, rendezvous):
    return pb.Run(scheduler_job=scheduler_job, rendezvous=rendezvous)


def lost(number):
    return pb.RankMessage(attachment=number, departure=pb.DEPARTURE_LOST)


def refusals(directive):
    told = directive.ranks
    return {each.attachment: CODES[each.refusal.code] for each in told if each.HasField("refusal")}


def hosts(daemon):
    return {job.name: " ".join(job.hosts) for job in daemon.state().jobs}


@pytest.fixture
def daemon(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        yield daemon


def test_each_rank_needs_its_own_token_and_a_refusal_spares_the_others(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with LocalDaemon(tmp_path, FABRIC, token_file=tmp_path / "token") as daemon:
        token = daemon.call("SubmitJob", ring_request("gpt", "h0 h2"), TOKEN).token
        with relay(daemon) as say:
            answer = say(
                hello(1, "h0", token, job="gpt", ranks=2),
                hello(2, "h1", token),
                hello(3, "h1"),
                hello(4, "h1", TOKEN),
                address_request=pb.AddressRequest(job="gpt"),
            )
            assert refusals(answer) == {2: "PERMISSION_DENIED", 3: "UNAUTHENTICATED"}
            assert not answer.fabric_addresses
            bad = pb.Batch(steps=[pb.StepReport(pattern_index=7)])
            answer = say(
                *(pb.RankMessage(attachment=number, batch=bad) for number in (3, 4)),
                address_request=pb.AddressRequest(job="gpt", token=token),
            )
            assert refusals(answer) == {4: "INVALID_ARGUMENT"}
            assert len(answer.fabric_addresses) == 4
            assert list(map(daemon.pipeline.sessions.connected, ("gpt", "101"))) == [1, 0]


def test_connections_outlast_a_stream_and_a_hello_replaces_them(daemon):
    def ports():
        known = daemon.pipeline.sessions.by_job["101"].connections
        return {rank: sorted(each.src_port for each in known[rank]) for rank in known}

    shimmed = {"life": 7, "reports_connections": True}
    first, second, third = (queue_pair(FABRIC, "h0", "h2", port) for port in (50001, 50002, 50003))
    with relay(daemon) as say:
        say(
            hello(1, "h0", opened=[first, second, queue_pair(FABRIC, "h1", "h2", 50009)], **shimmed)
        )
        say(pb.RankMessage(attachment=1, closed=[first], opened=[third]))
    wait_for(lambda: not daemon.job("101").agents_connected, "the stream to end")
    assert ports() == {0: [50002, 50003]}
    with relay(daemon) as say:
        say(hello(1, "h0", opened=[third], **shimmed))
        assert ports() == {0: [50003]}
        answer = say(pb.RankMessage(attachment=1, opened=[queue_pair(FABRIC, "h0", "h2", 70000)]))
        assert refusals(answer) == {1: "INVALID_ARGUMENT"}
        say(hello(2, "h0", opened=[third], **shimmed), lost(2))
        assert ports() == {}


def test_two_jobs_with_one_id_keep_their_names_through_requeues_and_a_restart(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon, relay(daemon) as say:
        say(hello(1, "h0", run=run("7", "a:1")), hello(2, "h1", run=run("8", "b:1")))
        assert hosts(daemon) == {"101": "h0", "101-2": "h1"}
        say(lost(1), lost(2), hello(3, "h3", run=run("8", "d:1")))
        assert hosts(daemon) == {"101": "h0", "101-2": "h3"}
    with LocalDaemon(tmp_path, FABRIC) as daemon, relay(daemon) as say:
        say(hello(1, "h2", run=run("9", "c:1")), hello(2, "h3", run=run("8", "d:1")))
        assert hosts(daemon) == {"101": "h0", "101-2": "h3", "101-3": "h2"}
        assert not [alarm for alarm in daemon.state().alarms if "two jobs" in alarm]


def test_a_job_that_runs_again_has_its_name_again(daemon):
    with relay(daemon) as say:
        say(hello(1, "h0", run=run("7", "a:1")), lost(1), hello(2, "h1", run=run("8", "b:2")))
        assert hosts(daemon) == {"101": "h1"}


def test_jobs_of_one_series_stay_apart_and_start_with_the_profile_of_its_last_run(tmp_path):
    def of_series(number, host, series="slurm-gpt"):
        return hello(number, host, job=f"slurm-{number}", ranks=2, series=series)

    with LocalDaemon(tmp_path, FABRIC) as daemon, relay(daemon) as say:
        daemon.call("SubmitJob", ring_request("slurm-1", "h0 h2"))
        say(of_series(1, "h0"))
    with LocalDaemon(tmp_path, FABRIC) as daemon, relay(daemon) as say:
        daemon.call("FinishJob", FinishJobRequest(job="slurm-1"))
        say(of_series(2, "h0"), of_series(3, "h1"), of_series(4, "h2", "slurm-other"))
        sources = {job.name: job.profile_source for job in daemon.state().jobs}
        remembered = JobState.PROFILE_SOURCE_REMEMBERED
        assert sources == {"slurm-2": remembered, "slurm-3": remembered, "slurm-4": 0}
        assert daemon.pipeline.registry.remembered.names() == {"slurm-1", "slurm-gpt"}
        assert refusals(say(of_series(5, "h3", "x" * 10_000))) == {5: "INVALID_ARGUMENT"}


def test_a_server_that_knows_no_rendezvous_joins_its_job(daemon):
    with relay(daemon) as say:
        say(hello(1, "h0", ranks=2, run=run("", "")))
        say(hello(2, "h1", ranks=2, rank=1, run=run("", "a:1")))
        assert hosts(daemon) == {"101": "h0 h1"}


@pytest.mark.parametrize("ranks", [1, 2])
def test_jobs_that_cannot_be_told_apart_are_not_merged_and_raise_an_alarm(daemon, ranks):
    def alarms():
        return [alarm for alarm in daemon.state().alarms if "two jobs are named '101'" in alarm]

    with relay(daemon) as first, relay(daemon) as second:
        first(hello(1, "h0"))
        assert refusals(second(hello(1, "h1", ranks=ranks))) == {1: "FAILED_PRECONDITION"}
        assert not alarms()
        first()
        assert "on h1" in alarms()[0]
        assert hosts(daemon) == {"101": "h0"}
        first(lost(1))
        assert not refusals(second(hello(2, "h1", ranks=ranks)))
        assert not alarms()


def test_a_rank_whose_server_has_gone_silent_gives_way(daemon, monkeypatch):
    with relay(daemon) as silent, relay(daemon) as say:
        silent(hello(1, "h0"))
        monkeypatch.setattr(sessions, "LIVE_S", 0)
        assert not refusals(say(hello(1, "h1")))
        assert hosts(daemon) == {"101": "h1"}
