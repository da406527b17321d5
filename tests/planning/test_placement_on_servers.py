from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hocket.cli.app import app
from hocket.formats.errors import InputError
from hocket.planning.launch import Launch, launch_of
from hocket.planning.placement import NoRoomError, place
from hocket.planning.placement.packing import pack
from hocket.routing.router import RoutingOptions, left_out, route
from hocket.topology.document import read_fabric
from hocket.topology.readers.survey import Supplement
from hocket.traffic.job import Job
from hocket.traffic.profile import Block, Checkpoint, Collective, Compute, Join, Profile
from support.commands import hocket, hocket_json
from support.fabrics import generated

CASES = Path(__file__).parents[1] / "topology/cases"
either = pytest.mark.parametrize("choose", [place, pack])


def case(name):
    return read_fabric(CASES / name, Supplement(link_rate="100G")).fabric


def rails(**more):
    shape = {"leaves": 4, "spines": 2, "hosts_per_leaf": 4, "rails": 4}
    return generated("leaf-spine", **shape | more)


def ranks_by_server(fabric, hosts):
    return sorted(Counter(fabric.hosts[host].server for host in hosts).values())


@either
@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("frontend-nic.clab.yml", [2, 2]),
        ("simai-dual-tor.txt", [2, 2]),
        ("slurm-two-leaves.conf", [1] * 5),
    ],
)
def test_each_gpu_takes_one_rank_on_the_back_end(choose, name, ranks):
    fabric = case(name)
    hosts = choose(fabric, Profile(sum(ranks), ()))
    assert ranks_by_server(fabric, hosts) == ranks
    assert len(set(hosts)) == len(hosts)
    assert not any("eth3" in host for host in hosts)
    with pytest.raises(NoRoomError, match=f"and {sum(ranks)} are free"):
        choose(fabric, Profile(sum(ranks) + 1, ()))


@either
def test_a_job_is_refused_where_its_ranks_would_not_reach_each_other(choose):
    fabric = case("slurm-islands.conf")
    assert sorted(choose(fabric, Profile(3, ()), ["n1"])) == ["n4", "n5", "n6"]
    with pytest.raises(NoRoomError, match="of the 6 that are free, at most 3 do"):
        choose(fabric, Profile(4, ()))


@either
def test_unjoined_rails_serve_nccl_whole_and_other_traffic_one_at_a_time(choose):
    fabric = rails(spines=0)
    phases = Collective("all_reduce", 1e9), Collective("all_to_all", 1e8)
    for profile in (Profile(12, phases, "nccl"), Profile(3, phases), Profile(7, ())):
        job = Job("a", choose(fabric, profile, ["h1"]), profile)
        assert not any(left_out(route(fabric, [job], RoutingOptions())))
    with pytest.raises(NoRoomError, match="`backend: nccl` keeps to them"):
        choose(fabric, Profile(8, phases))


PAIRS = tuple((first, first + 1) for first in range(0, 8, 2))


@either
@pytest.mark.parametrize("groups", [PAIRS, tuple(zip(*PAIRS, strict=True))])
def test_a_tensor_parallel_group_stays_on_one_server(choose, groups):
    fabric, busy = rails(), ["h0", "h4", "h8", "h12"]
    profile = Profile(8, (Collective("all_reduce", 1e9, groups),), "nccl")
    assert ranks_by_server(fabric, choose(fabric, profile, busy)) == [2, 2, 2, 2]
    with pytest.raises(NoRoomError, match="in groups of 2 on one server, and 6 of the 10"):
        choose(fabric, profile, [*busy, "h1", "h2"])


@pytest.mark.parametrize("form", [{"gpus_per_server": 8}, {"gpus_per_server": 2, "dual_tor": True}])
def test_a_job_with_every_kind_of_phase_fills_servers_and_no_storage(form):
    fabric, gpus = rails(storage_hosts=2, **form), form["gpus_per_server"]
    layer = Collective("all_gather", 1e8, wait=False), Compute(0.01), Join()
    phases = Block(layer, repeat=4), Block((Checkpoint(1e9),), every=10)
    hosts = place(fabric, Profile(3 * gpus, phases, "nccl"), ["h1"])
    assert ranks_by_server(fabric, hosts) == [gpus] * 3
    assert not set(hosts) & {"h0", "h1", "h2", "h3", *fabric.storage}
    assert launch_of(fabric, hosts).gpus == tuple(range(gpus)) * 3


def test_a_job_on_part_of_a_server_is_told_its_gpus(tmp_path):
    path = tmp_path / "fabric.yaml"
    path.write_text("{kind: leaf-spine, leaves: 4, spines: 1, hosts_per_leaf: 2, rails: 4}")
    asked = ["plan", "place", str(path), "--ranks", "2", "--busy", "server0,h[4-5]"]
    line = "CUDA_VISIBLE_DEVICES=2,3 HOCKET_NICS=10.0.2.2,10.0.3.2 hocket run -- torchrun"
    assert line in CliRunner().invoke(app, asked).output


@pytest.mark.parametrize("name", ["a,b", "#a", "a b", "$(id)", "-oX", "gpu[1-2]", "a:4", "a\nb"])
def test_a_name_that_a_launcher_would_misread_is_refused(name):
    launch = Launch(("good", name))
    for form in (lambda: launch.hostfile, lambda: launch.node_list, launch.torchrun):
        with pytest.raises(InputError, match="would misread"):
            form()


def test_the_command_names_the_row_of_such_a_name(tmp_path):
    out = tmp_path / "hostfile"
    result = hocket("plan", "place", CASES / "odd-names.csv", "--ranks", 4, "--hostfile", out)
    assert (result.returncode, out.exists()) == (2, False)
    assert "line 3: a launcher would misread the server name '#gpu3'" in result.stderr


def test_a_scenario_that_counts_a_rank_for_each_port_still_runs():
    result = hocket_json("simulate", CASES / "simai-dual-plane.yaml")
    assert 1 <= result["mean_slowdown"] <= 2.1
