"""Unmodified DDP on Gloo, whose rank 2 goes wrong, under the real agent and daemon."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import GetStateRequest
from hocket.proto.v1.history_pb2 import ListRunsRequest
from hocket.proto.v1.operations_pb2 import ExplainRequest
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.ranks import started_ranks, watched

pytestmark = [pytest.mark.torch, pytest.mark.slow]

SCRIPT = Path(__file__).parents[2] / "agent" / "scripts" / "faulty.py"
FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2, link_rate=100e9)
AT_ITS_HOST = 'export HOCKET_ADDRESS=$(echo $ADDRESSES | cut -d" " -f$((RANK + 1))); exec "$@"'


@contextmanager
def running(tmp_path, fault):
    addresses = " ".join(host.address for host in FABRIC.hosts.values())
    with LocalDaemon(tmp_path, FABRIC, history_interval=1) as daemon:
        command = ["sh", "-c", AT_ITS_HOST, "sh", *watched(daemon.address), sys.executable, SCRIPT]
        with started_ranks(4, *command, fault, HOCKET_JOB="gpt", ADDRESSES=addresses):
            yield daemon


def raised(daemon):
    state = daemon.call("GetState", GetStateRequest(with_ended_incidents=True))
    return [each for each in (*state.ended_incidents, *state.incidents) if "gpt" in each.jobs]


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("hang", "hang", "rank 2 on h2 never entered all_reduce"),
        ("first", "hang", "faulty.py:"),
        ("lock", "hang", "is frozen and runs no Python at"),
        ("mismatch", "mismatch", "rank 2 on h2 called broadcast"),
        ("crash", "crash", "rank 2 on h2 went first, and the job failed"),
        ("raise", "crash", "raised RuntimeError: a bad batch"),
    ],
)
def test_the_rank_that_stops_a_job_is_named(tmp_path, fault, kind, words):
    with running(tmp_path, fault) as daemon:
        (incident,) = wait_for(lambda: raised(daemon), "an incident", 120)
        if fault == "crash":
            wait_for(lambda: not daemon.job("gpt").measured_seconds, "its last pace to go")
            assert not daemon.job("gpt").stalled_seconds

    assert (incident.kind, incident.ranks, incident.hosts) == (kind, [2], ["h2"])
    assert words in incident.summary
    assert kind != "hang" or "faulty.py" in incident.stack[0]


def test_a_slow_rank_is_named_and_its_pace_is_not_the_ideal(tmp_path):
    with running(tmp_path, "slow") as daemon:
        wait_for(lambda: raised(daemon), "an incident", 120)
        learner = daemon.pipeline.sessions.by_job["gpt"].learner
        wait_for(lambda: learner._recent[2][-1].step > 24, "a whole window of slow steps", 60)
        (incident,), told = raised(daemon), daemon.call("Explain", ExplainRequest(job="gpt"))

    assert (incident.kind, incident.ranks, incident.ended_unix_seconds) == ("late_rank", [2], 0)
    assert told.ideal_seconds < 0.5 < 1.1 < told.measured_seconds
    assert (told.findings[0].cause, told.findings[0].rank) == ("late_rank", 2)
    assert told.findings[0].cost_seconds == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(
    ("fault", "ranks", "mean_s"), [("pause", [2], 0.7), ("rotate", [0, 1, 2, 3], 0.65)]
)
def test_pauses_count_in_the_mean_and_cost_the_network_nothing(tmp_path, fault, ranks, mean_s):
    with running(tmp_path, fault) as daemon:
        wait_for(lambda: any(each.ranks == ranks for each in raised(daemon)), "an incident", 120)
        (incident,), job = raised(daemon), daemon.job("gpt")
        (run,) = daemon.call("ListRuns", ListRunsRequest()).runs

    assert incident.kind == "host_pauses"
    assert job.measured_seconds > mean_s
    assert run.lost_gpu_hours < 0.005 * run.gpu_hours
