import random
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from hocket.formats.errors import InputError
from hocket.planning.launch import Launch, launch_of
from hocket.planning.placement import Neighbours, NoRoomError, place
from hocket.planning.placement.packing import pack
from hocket.routing.predict import ideal_seconds, predict_seconds
from hocket.routing.router import RoutingOptions, route
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile
from support.commands import hocket, hocket_json
from support.fabrics import AWKWARD, generated

EXAMPLES = Path(__file__).parents[2] / "examples/fabrics"
FABRIC = generated("fat-tree", k=4, hosts_per_edge=4)
PRINT_RANK = "--no-python", "printenv", "RANK"


def ring(ranks):
    return Profile(ranks, (Collective("all_reduce", 1e9),))


def test_a_job_takes_the_tightest_subtree_that_holds_it():
    assert place(FABRIC, ring(3), busy={"h20"}) == ("h21", "h22", "h23")
    assert set(place(FABRIC, ring(8), busy={"h0", "h9"})) == {f"h{i}" for i in range(16, 24)}


def test_the_heaviest_groups_share_an_edge_switch_whatever_their_ranks():
    heavy = tuple(tuple(range(first, 16, 4)) for first in range(4))
    light = tuple(tuple(range(first, first + 4)) for first in range(0, 16, 4))
    profile = Profile(16, (Collective("send", 1e6, light), Collective("all_reduce", 1e9, heavy)))
    hosts = place(FABRIC, profile)
    assert len(set(hosts)) == 16
    assert all(len({FABRIC.edge_of(hosts[rank]) for rank in group}) == 1 for group in heavy)


def test_a_job_fills_whole_servers_on_a_rail_fabric():
    rails = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=4, rails=4)
    assert len({rails.hosts[host].server for host in place(rails, ring(8), {"h1"})}) == 2


def test_a_host_whose_link_is_down_is_not_used():
    fabric = FABRIC.with_down(FABRIC.links_between("h0", "e0-0"))
    assert "h0" not in place(fabric, ring(31))
    with pytest.raises(NoRoomError, match="needs 32 hosts, and 31 are free"):
        place(fabric, ring(32))


def test_a_scenarios_job_without_hosts_is_placed_or_refused_at_its_line(tmp_path):
    scenario = tmp_path / "scenario.yaml"
    text = """\
fabric: {kind: fat-tree, k: 4}
jobs:
  - {name: fixed, hosts: [h0, h1], phases: [{collective: send, size: 1MB}]}
  - {name: placed, ranks: %d, phases: [{collective: send, size: 1MB}]}
"""
    scenario.write_text(text % 2)
    assert {flow["src"] for flow in hocket_json("route", scenario)["flows"]} == {"h0", "h2"}
    scenario.write_text(text % 15)
    result = hocket("route", scenario)
    assert result.returncode == 2
    assert "line 4: jobs[1].ranks: needs 15 hosts, and 14 are free" in result.stderr


def worst_slowdown(fabric, jobs):
    seconds = predict_seconds(fabric, jobs, route(fabric, jobs, RoutingOptions()))
    return max(seconds[job.name] / ideal_seconds(fabric, job) for job in jobs)


def test_a_job_keeps_off_the_uplinks_that_a_neighbour_fills():
    fabric = generated("leaf-spine", leaves=4, spines=1, hosts_per_leaf=4)
    talkative = Profile(2, (Compute(1.0), Collective("all_reduce", 1e7)))
    running = Job("running", ("h0", "h4"), talkative)
    busy = {*running.hosts, "h1", "h5"}
    profile = Profile(6, talkative.phases)
    packed = Job("new", pack(fabric, profile, busy), profile)
    placed = Job("new", place(fabric, profile, busy, Neighbours([running])), profile)
    assert worst_slowdown(fabric, [running, packed]) > 1.3
    assert worst_slowdown(fabric, [running, placed]) == pytest.approx(1, abs=0.02)


def test_ranks_are_ordered_so_that_no_phase_overfills_a_rack():
    fabric = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=4)
    rows = tuple(tuple(range(first, first + 4)) for first in range(0, 16, 4))
    phases = (
        Collective("all_reduce", 1e7, rows),
        Collective("all_reduce", 9e6, (*zip(*rows, strict=True),)),
    )
    profile = Profile(16, phases)
    assert worst_slowdown(fabric, [Job("new", pack(fabric, profile), profile)]) > 1.4
    assert worst_slowdown(fabric, [Job("new", place(fabric, profile), profile)]) < 1.05


def test_a_job_is_not_split_over_a_partition():
    fabric = generated("leaf-spine", leaves=3, spines=1, hosts_per_leaf=4)
    fabric = fabric.with_down(fabric.links_between("l0", "s0"))
    assert {fabric.edge_of(host) for host in place(fabric, ring(6))} == {"l1", "l2"}


@pytest.mark.parametrize("seed", range(24))
def test_any_placement_fits_its_room_and_can_be_launched(seed):
    draw = random.Random(seed)
    rails = generated("leaf-spine", leaves=6, spines=1, hosts_per_leaf=3, rails=3)
    fabric = draw.choice([FABRIC, rails, rails, *AWKWARD.values()])
    names = list(fabric.hosts)
    busy = draw.sample(names, len(names) // 3)
    room = {name: draw.randint(1, 3) for name in names} if seed % 2 else None
    free = Counter({name: room[name] if room else 1 for name in names if name not in busy})
    kind = draw.choice(["all_reduce", "all_to_all", "send"])
    profile = Profile(draw.randint(1, free.total()), (Compute(0.1), Collective(kind, 1e6)))
    neighbours = Neighbours([Job("running", tuple(busy), ring(len(busy)))])
    hosts = place(fabric, profile, busy, neighbours, room)
    assert len(hosts) == profile.ranks
    assert Counter(hosts) <= free
    assert launch_of(fabric, hosts).torchrun()
    assert hosts == place(fabric, profile, busy, neighbours, room)


def test_launchers_get_the_rank_order():
    launch = Launch(("gpu10", "gpu10", "gpu09", "login"))
    assert launch.hostfile == "gpu10\ngpu10\ngpu09\nlogin\n"
    assert launch.node_list == "gpu[09-10],login"
    assert str(launch.torchrun(1234)[0]) == (
        "torchrun --nnodes=3 --nproc-per-node=2 --node-rank=0 "
        "--master-addr=gpu10 --master-port=1234"
    )
    with pytest.raises(InputError, match="consecutive"):
        Launch(("a", "b", "a")).torchrun()


def test_the_command_places_a_scenarios_job_beside_the_others(tmp_path):
    hostfile = tmp_path / "hostfile"
    answer = hocket_json("plan", "place", EXAMPLES / "placement.yaml", "--hostfile", hostfile)
    assert hostfile.read_text().split() == answer["hosts"]
    assert [each["server"] for each in answer["torchrun"]] == answer["hosts"]
    assert answer["predicted_slowdown"] == pytest.approx(1, abs=0.02)
    assert answer["neighbours"]["running"]["after"] == pytest.approx(1, abs=0.02)


def test_the_command_needs_only_the_shape():
    asked = "plan", "place", EXAMPLES / "topology.conf", "--ranks", 5
    answer = hocket_json(*asked, "--busy", "gpu[01-04,09-11]")
    assert (answer["nodelist"], answer["predicted_slowdown"]) == ("gpu[12-16]", None)


@pytest.mark.torch
def test_torchrun_numbers_the_ranks_as_placed():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    servers = ("127.0.0.1", "127.0.0.1", "localhost")
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "torch.distributed.run", *each.arguments, *PRINT_RANK],
            stdout=subprocess.PIPE,
            text=True,
        )
        for each in Launch(servers).torchrun(port)
    ]
    try:
        ranks = [sorted(process.communicate(timeout=120)[0].split()) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert ranks == [["0", "1"], ["2"]]
