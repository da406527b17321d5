import json
import random
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hocket.cli.app import app
from hocket.planning.placement import NoRoomError, place, place_scenario
from hocket.routing.flows import job_flows
from hocket.simulation.document import load_scenario
from hocket.topology.document import fabric_from_document, load_fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile


def racks(**keys):
    """Four domains of 18 servers, whose leaves serve 12 servers each and so straddle them."""
    shape = {"kind": "leaf-spine", "leaves": 24, "spines": 4, "hosts_per_leaf": 12, "rails": 4}
    return fabric_from_document(shape | {"gpu": "GB200"} | keys)


def domains(fabric, hosts):
    return [fabric.servers[fabric.hosts[host].server].nvlink_domain for host in hosts]


def runs(ranks, length):
    return tuple(tuple(range(first, first + length)) for first in range(0, ranks, length))


def strided(ranks, stride):
    return tuple(tuple(range(first, ranks, stride)) for first in range(stride))


def busy_servers(fabric, count, seed):
    chosen = random.Random(seed).sample(list(fabric.servers.values()), count)
    return {nic for server in chosen for nic in server.nics}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rail_optimized", [True, False])
@pytest.mark.parametrize("is_shown", [True, False])
def test_each_expert_group_stays_in_one_domain(seed, rail_optimized, is_shown):
    fabric = racks(rail_optimized=rail_optimized)
    busy = busy_servers(fabric, 14, seed)
    experts = (Collective("all_to_all", 1e8, runs(128, 32)),) * is_shown
    phases = Compute(0.1), *experts, Collective("all_reduce", 1e9, strided(128, 32))
    hosts = place(fabric, Profile(128, phases, "nccl"), busy)
    assert len(set(hosts) - busy) == 128
    assert all(len(set(domains(fabric, hosts[r[0] : r[-1] + 1]))) == 1 for r in runs(128, 32))


def test_a_job_that_fits_takes_the_tightest_domain_and_stays_off_the_fabric():
    fabric = racks()
    busy = {nic for n in range(36, 44) for nic in fabric.servers[f"server{n}"].nics}
    profile = Profile(40, (Compute(0.1), Collective("all_reduce", 1e9)), "nccl")
    hosts = place(fabric, profile, busy)
    assert set(domains(fabric, hosts)) == {"server36"}
    assert not job_flows(fabric, Job("a", hosts, profile))


def test_a_large_ring_takes_the_fewest_domains():
    fabric = racks()
    hosts = place(fabric, Profile(144, (Compute(0.1), Collective("all_reduce", 1e9)), "nccl"))
    assert list(Counter(domains(fabric, hosts)).values()) == [72, 72]


def test_a_group_whose_traffic_is_left_out_is_never_split():
    fabric = racks()
    busy = {nic for n in range(0, 72, 6) for nic in fabric.servers[f"server{n}"].nics}
    profile = Profile(128, (Compute(0.1), Collective("all_reduce", 1e9, strided(128, 64))), "nccl")
    with pytest.raises(NoRoomError, match="in groups of 64 in one NVLink domain"):
        place(fabric, profile, busy)


@pytest.mark.parametrize("inside", [{}, {"gpu_nics": "mlx5_2, mlx5_3, mlx5_0, mlx5_1"}])
def test_a_job_gets_the_nics_beside_its_gpus_or_is_told_of_the_assumption(tmp_path, inside):
    names = [f"gpu1-mlx5_{rail}" for rail in range(4)]
    fabric = {
        "hosts": [{"name": name, "server": "gpu1"} for name in names],
        "servers": [{"name": "gpu1"} | inside],
        "links": [[name, "leaf", "200G"] for name in names],
    }
    (tmp_path / "fabric.json").write_text(json.dumps(fabric))
    arguments = ["plan", "place", str(tmp_path / "fabric.json"), "--ranks", "2", "--json"]
    placed = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert placed["hosts"] == names[:2]
    assert placed["gpus"] == ([2, 3] if inside else [0, 1])
    assert any("assumed" in note for note in placed["notes"]) != bool(inside)


@pytest.mark.parametrize("said", [{}, {"gpu": "GB200"}])
def test_a_model_s_experts_are_placed_as_it_was_sized(tmp_path, caplog, said):
    shape = {"kind": "leaf-spine", "leaves": 24, "spines": 4, "hosts_per_leaf": 12, "rails": 4}
    job = {
        "name": "experts",
        "model": str(Path(__file__).parents[2] / "examples/models/experts-8x7b.json"),
        "gpu": "GB200",
        "parallel": {"tp": 2, "dp": 64, "ep": 8, "zero": 1},
        "training": {"sequence": 4096, "global_batch": 256},
    }
    path = tmp_path / "scenario.json"
    path.write_text(json.dumps({"fabric": shape | said, "jobs": [job]}))
    scenario = place_scenario(load_scenario(path))
    homes = domains(scenario.fabric, scenario.jobs[0].hosts)
    assert list(Counter(homes).values()) == [64, 64]
    assert len(set(homes[:64])) == 1
    assert ("taken to have the jobs' GB200" in caplog.text) != bool(said)
    assert load_fabric(path).servers == scenario.fabric.servers
