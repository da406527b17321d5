"""Reading Slurm's output, and what the bridge does with rows that a test cluster cannot make."""

import time
from dataclasses import fields, replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from hocket.agent.elastic.slurm import share_in
from hocket.integrations.slurm import commands, held_jobs
from hocket.integrations.slurm.cluster import SlurmCluster
from hocket.integrations.slurm.commands import Node, Reservation, SlurmError
from hocket.integrations.slurm.running_jobs import LOOKUPS_A_ROUND
from hocket.integrations.slurm.steps import UnknownLayoutError, tasks_per_node
from hocket.proto.v1.batch_pb2 import ChooseServersReply

NOTHING_SET = commands.Job(*[""] * len(fields(commands.Job)))
RUNNING = replace(NOTHING_SET, state="RUNNING", nodes="n1", per_node="gres:gpu:1")
HELD = replace(
    NOTHING_SET,
    id="7",
    state="PENDING",
    comment="hocket:place",
    reason="JobHeldUser",
    partitions="p",
    node_count="1",
)
VIEW = Mock(**{"health.faults": {}})


@pytest.fixture
def slurm(monkeypatch):
    """Stands in for Slurm's commands, and for the controller."""
    stand_in = Mock()
    stand_in.nodes.return_value = [Node(f"n{i}", "p", "idle", "gpu:2") for i in range(1, 5)]
    stand_in.reservations.return_value, stand_in.blocks.return_value = [], None
    stand_in.gpus_of.return_value = {"n1": [1]}
    stand_in.ChooseServers.return_value = ChooseServersReply(servers=["n2"])
    for name in ("jobs", "nodes", "reservations", "blocks", "gpus_of", "update", "release"):
        monkeypatch.setattr(commands, name, getattr(stand_in, name))
    cluster = stand_in.cluster = SlurmCluster(stand_in, Path("/absent"), None, "launched")

    def run_round(*jobs):
        stand_in.jobs.return_value = jobs
        request = cluster.read()
        cluster.act(VIEW)
        return request

    stand_in.round = run_round
    return stand_in


def test_a_placed_job_keeps_only_the_servers_chosen_for_it_and_only_for_a_while(slurm, monkeypatch):
    slurm.round(HELD)
    edited = replace(HELD, comment="hocket:placed", reason="", required="n[1-4]")
    (told,) = slurm.round(edited, replace(edited, id="8")).jobs
    assert (told.id, [server.name for server in told.servers]) == ("7", ["n2"])
    monkeypatch.setattr(held_jobs, "PINNED_S", 0)
    assert not slurm.round(edited).jobs
    slurm.update.assert_called_with("7", ReqNodeList="", Comment="hocket:unplaced")


def test_placement_and_grants_keep_off_reservations(slurm):
    def candidates(**job):
        slurm.round(replace(HELD, **job))
        return sorted(slurm.ChooseServers.call_args.args[0].candidates)

    slurm.reservations.return_value = [
        Reservation("theirs", frozenset({"n1"}), 0, True),
        Reservation("launched", frozenset({"n2"}), 0, True),
        Reservation("tomorrow", frozenset({"n3"}), time.time() + 86_400, False),
    ]
    assert slurm.round().unavailable_servers == ["n1"]
    assert candidates(time_limit="23:00:00") == ["n3", "n4"]
    assert candidates(time_limit="1-00:00:00") == candidates(time_limit="UNLIMITED") == ["n4"]
    assert candidates(reservation="theirs") == ["n1"]
    assert candidates(reservation="tomorrow") == []


def test_a_round_makes_few_calls_however_long_the_queue(slurm):
    shared = [replace(RUNNING, id=str(number)) for number in range(100, 140)]
    whole = [replace(RUNNING, id=str(n), per_node="gres/gpu=2") for n in range(1000, 2000)]
    held = [replace(HELD, id=str(number)) for number in range(2000, 3000)]
    told = slurm.round(*shared, *whole, *held).jobs
    assert (len(told), sum(job.gpus_unknown for job in told)) == (1040, 40 - LOOKUPS_A_ROUND)
    assert (slurm.gpus_of.call_count, slurm.release.call_count) == (16, 8)
    slurm.round(*shared)
    assert slurm.cluster.is_behind
    assert not any(job.gpus_unknown for job in slurm.round(*shared).jobs)
    assert (slurm.gpus_of.call_count, slurm.cluster.is_behind) == (40, False)


@pytest.mark.parametrize(
    "text", ["n[1-", "n[1-999999999]", "9" * 30, "\udcff\n²", "gpu:" + "9" * 30]
)
def test_no_row_ends_a_round(slurm, text):
    slurm.gpus_of.side_effect = SlurmError("no such job")
    sound = replace(RUNNING, id="1", per_node="gpu:2")
    chosen_by_users = "name", "node_count", "per_node", "required", "excluded", "time_limit"
    odd = [replace(HELD, id=str(n), **{key: text}) for n, key in enumerate(chosen_by_users, 10)]
    odd += [replace(RUNNING, id="2", name=text), replace(RUNNING, id="3", per_node=text)]
    told = slurm.round(sound, *odd, replace(RUNNING, id="4", nodes="n[1-")).jobs
    assert [(job.id, job.gpus_unknown) for job in told] == [
        ("1", False),
        *((job, True) for job in "234"),
    ]
    assert slurm.release.call_count == len(chosen_by_users)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gres:gpu:2", ("", 2)),
        ("gres/gpu:h100:8", ("h100", 8)),
        ("gres/gpu=4", ("", 4)),
        ("gres:gpu:3090:4", ("3090", 4)),
        ("gres/gpu:3090=4", ("3090", 4)),
        ("gres/nic:2,gres/gpu:1g.5gb", ("1g.5gb", 1)),
        ("gpu", ("", 1)),
        ("gres/gpumem:10", ("", 0)),
    ],
)
def test_a_request_for_gpus_is_read(text, expected):
    assert replace(NOTHING_SET, per_node=text).gpus_per_node == expected


def test_a_jobs_gpus_and_a_nodes_state_are_read():
    details = (
        "JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=a\n"
        "     Nodes=gpu01 CPU_IDs=8 Mem=0 GRES=gpu:h100:1(IDX:7)\n\n"
        "JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=a\n"
        "   JOB_GRES=gpu:h100:7\n"
        "     Nodes=gpu[01-02] CPU_IDs=0-7 Mem=0 GRES=gpu:h100:3(IDX:0-1,5),nic:1(IDX:3)\n"
        "     Nodes=cpu1 CPU_IDs=0 Mem=0 GRES=\n"
        "   Comment=\n"
        "     Nodes=gpu02 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:6)\n"
    )
    assert commands.gpus_in(details, "7") == {"gpu01": [0, 1, 5], "gpu02": [0, 1, 5], "cpu1": []}
    node = Node("n1", "p", "idle", "gpu:h100:8(S:0,1),nic:8,gpu:3090:4(S:0)")
    assert (node.gpu_types, node.gpus) == ({"h100", "3090"}, 12)
    states = "idle idle~ mixed allocated+ idle* down* draining drained maint".split()  # noqa: SIM905
    assert [state for state in states if Node("n1", "p", state, "").is_usable] == states[:4]


def test_blocks_and_reservations_are_read():
    lines = [f"BlockName=b{i} BlockIndex={i} Nodes=n[{2 * i + 1}-{2 * i + 2}]" for i in (0, 1)]
    sized = [f"{line} BlockSize=2" for line in lines] + ["AggregatedBlock=b0,b1 BlockSize=4"]
    for listing, sizes in [(lines, [2]), (sized, [2, 4])]:
        read = commands.blocks_in("\n".join(listing))
        assert ([b.servers for b in read.blocks], read.sizes) == (
            [["n1", "n2"], ["n3", "n4"]],
            sizes,
        )
    assert not commands.blocks_in("SwitchName=s0 Level=0 Nodes=n[1-4]").blocks
    listing = (
        "ReservationName=a StartTime=5 Nodes=n[1-2] State=ACTIVE\n"
        "ReservationName=licenses StartTime=5 Nodes=(null) State=ACTIVE\n"
        "ReservationName=cores StartTime=5 Nodes=n3 NodeName=n3 CoreIDs=0-1 State=ACTIVE\n"
    )
    assert commands.reservations_in(listing) == [Reservation("a", frozenset({"n1", "n2"}), 5, True)]


def test_a_share_is_that_of_the_poorest_node_less_what_slurm_keeps():
    nodes = (
        "NodeName=a CPUEfctv=108 CPUTot=112 Gres=gpu:3090:8(S:0-1) RealMemory=9000 "
        "MemSpecLimit=1000 ThreadsPerCore=2 Reason=RealMemory=1\n"
        "NodeName=b CPUTot=128 Gres=gpu:8 RealMemory=16000 ThreadsPerCore=2\n"
        "NodeName=login CPUTot=2 Gres=(null) RealMemory=100\n"
    )
    assert [share_in(nodes, gpus) for gpus in (1, 8, 9)] == [(12, 1000), (108, 8000), None]
    assert share_in("NodeName=a CPUTot=2 Gres=gpu:4 RealMemory=1", 4) == (2, 0)


@pytest.mark.parametrize(
    ("words", "variables", "expected"),
    [
        ("python -m train -n 3", {}, 1),
        ("-l -K --exclusive -c 8 --cpu-bind none python -m train", {"NTASKS_PER_NODE": "8"}, 8),
        ("--ntasks-per-node 2 -N4 train", {}, 2),
        ("-ln8 train", {"TASKS_PER_NODE": "8(x4)"}, 2),
        ("train", {"NTASKS": "32", "TASKS_PER_NODE": "8(x4)"}, 8),
        ("train", {"NTASKS": "32", "TASKS_PER_NODE": "10(x3),2"}, None),
        ("--ntasks-per-node=1 train", {"NTASKS": "32"}, None),
        ("-N1 -n1 train", {}, None),
        ("--ntasks-per-n=2 train", {}, None),
        ("-w n2 train", {}, None),
        ("--distribution=cyclic train", {}, None),
        ("--gpus-per-task=1 train", {}, None),
        ("a : b", {}, None),
        ("train", {"HOSTFILE": "mine"}, None),
    ],
)
def test_a_step_is_ordered_only_if_its_layout_is_certain(words, variables, expected):
    environ = {f"SLURM_{name}": text for name, text in variables.items()}
    if expected:
        assert tasks_per_node(words.split(), 4, environ) == expected
    else:
        with pytest.raises(UnknownLayoutError):
            tasks_per_node(words.split(), 4, environ)
