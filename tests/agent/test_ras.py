"""The relay's questions to NCCL's RAS, against a mock on loopback that answers in NCCL's form."""

import json
import socketserver
import threading
from contextlib import contextmanager

import pytest

from hocket.agent.rank.standstills import Standstill
from hocket.agent.relay.ranks import Rank
from hocket.agent.relay.ras import RasVerdict, ask_ras, ras_address
from hocket.agent.relay.wire import Join
from hocket.agent.settings import read_settings
from hocket.emulation.waiting import wait_for

PID = 100
DEAD = {"unresponsive": True, "considered_dead": True}
LEFT = {"unresponsive": False, "considered_dead": False}


def communicator(states):
    """Each of the job's ranks in it has a count of collectives, or the status of a missing one."""
    found = {"size": len(states), "ranks": [], "missing_ranks": []}
    for index, (rank, state) in enumerate(states.items()):
        process = {"rank": index, "host": f"10.0.0.{rank // 2}", "pid": PID + rank % 2}
        if isinstance(state, int):
            counts = {"Broadcast": 1, "AllReduce": state}
            found["ranks"].append(process | {"collective_counts": counts})
        else:
            found["missing_ranks"].append(process | {"status": state})
    return found


LEVEL = communicator(dict.fromkeys(range(4), 7))
ONE_BEHIND = communicator({0: 8, 1: 8, 2: 7, 3: 8})


@contextmanager
def ras(*communicators, knows_json=True, kept=None):
    """Gives its address, and the statuses that it was asked for."""
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                if line == b"VERBOSE STATUS\n":
                    asked.append(line)
                    self.wfile.write(json.dumps({"communicators": communicators}).encode()[:kept])
                    return
                is_known = line.startswith(b"TIMEOUT ") or knows_json
                self.wfile.write(b"OK\n" if is_known else b"ERROR: Unknown command\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", asked
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("communicators", "verdict"),
    [
        ([LEVEL], ((), ())),
        ([ONE_BEHIND], ((), (2,))),
        ([communicator({0: 8, 1: 8, 2: 7, 3: 7}), communicator({2: 3, 3: 4})], ((), (2,))),
        ([communicator({0: 8, 1: 8, 2: 8, 3: DEAD})], ((3,), ())),
        ([LEVEL, communicator({2: 3, 3: LEFT})], ((), ())),
    ],
    ids=["level", "behind", "behind another", "dead", "ended a communicator"],
)
def test_only_a_rank_that_waits_for_nobody_is_named(communicators, verdict):
    with ras(*communicators) as (address, _):
        assert ask_ras(address, PID, 4) == verdict


def test_another_jobs_ras_an_old_one_and_a_cut_answer_name_nobody():
    with ras(ONE_BEHIND) as (address, _):
        assert ask_ras(address, PID + 7, 4) == ask_ras(address, PID, 8) == RasVerdict()
    for fault in {"knows_json": False}, {"kept": 50}:
        with ras(ONE_BEHIND, **fault) as (address, _):
            assert ask_ras(address, PID, 4) == RasVerdict()


def test_it_is_asked_once_a_stop():
    with ras(ONE_BEHIND) as (address, asked):
        settings = read_settings({}, job="gpt", rank=0, ranks=4)
        rank = Rank(Join(settings, None, 1, frozenset(), None, address), PID)

        def behind(since):
            rank.stand(Standstill(since, on_device=True))
            return rank.standstill.ras_behind

        for stops, since in enumerate((1.0, 2.0), 1):
            assert wait_for(lambda since=since: behind(since), "an answer") == (2,)
            assert len(asked) == stops


def test_nccls_variables_say_where_it_listens():
    assert ras_address({"NCCL_RAS_ADDR": "[::1]:7"}) == "[::1]:7"
    assert ras_address({"NCCL_RAS_ADDR": "[::1]:7", "NCCL_RAS_ENABLE": "0"}) == ""
