import os
import sys

import pytest

from hocket.emulation.errors import LabError
from hocket.emulation.network import machine
from hocket.emulation.network.machine import check_machine
from hocket.emulation.trials.limits import check_scenario
from hocket.formats.errors import InputError
from hocket.simulation.document import scenario_from_document
from support.commands import hocket

SMALL = {"kind": "fat-tree", "k": 4}
RING = [{"compute": 1}, {"collective": "all_reduce", "size": "1GB"}]
ISLANDS = {"hosts": ["h0", "h1"], "links": [["h0", "a", "1G"], ["h1", "b", "1G"]]}
JOINED = {"hosts": ["h0", "h1"], "links": [["h0", "a", "1G"], ["h1", "a", "1G"]]}
ROUTED = [{"name": f"h{index}", "address": f"10.1.{index}.2/24"} for index in range(2)]
EVERYONE = {
    "hosts": [f"h{index}" for index in range(32)],
    "phases": [{"collective": "all_to_all", "size": "1GB"}],
}


@pytest.mark.parametrize(
    ("fabric", "job", "cause"),
    [
        (SMALL | {"hosts_per_edge": 4}, EVERYONE, "992 flows"),
        (SMALL, {"hosts": ["h0", "h1"] * 200}, "400 ranks"),
        (SMALL, {"iterations": 10**6}, "hours in the lab"),
        (SMALL, {"phases": [{"compute": 0}]}, "takes no time"),
        (SMALL, {"phases": RING * 600}, "sends in 600 phases.*with `repeat`"),
        (
            SMALL,
            EVERYONE | {"hosts": EVERYONE["hosts"][:16], "connections": 16},
            "3,840 connections",
        ),
        (JOINED | {"hosts": ROUTED}, {}, "the fabric is routed"),
        (ISLANDS, {}, "no path leads from 'h0' to 'h1'"),
        (JOINED | {"switches": [{"name": "a", "dpid": 0}]}, {}, "datapath id 0"),
    ],
)
def test_a_scenario_that_the_lab_cannot_run_is_refused_with_the_cause(fabric, job, cause):
    jobs = [{"name": "job", "hosts": ["h0", "h1"], "phases": RING} | job]
    with pytest.raises(InputError, match=cause):
        check_scenario(scenario_from_document({"fabric": fabric, "jobs": jobs}))


def test_a_fabric_too_large_names_the_file_and_the_way_out(tmp_path):
    file = tmp_path / "large.yaml"
    file.write_text(
        "fabric: {kind: fat-tree, k: 16}\njobs: [{name: a, hosts: [h0], phases: [compute: 1]}]"
    )
    result = hocket("emulate", file, "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"hocket: {file}: the fabric has 1,024 hosts")
    assert "hocket simulate" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the lab needs Linux")
def test_a_user_who_is_not_root_is_told_to_use_sudo(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(LabError, match="sudo"):
        check_machine()


def test_a_machine_without_frr_is_told_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "FRR_PROGRAMS", tmp_path)
    with pytest.raises(LabError, match="apt-get install frr"):
        machine.check_frr()


def test_an_unknown_way_of_forwarding_is_refused_with_the_known_ones():
    scenario = scenario_from_document(
        {"fabric": SMALL, "jobs": [EVERYONE | {"name": "job", "hosts": ["h0", "h1"]}]}
    )
    with pytest.raises(InputError, match=r"one of observe, hosts, .*openflow, not 'rip'"):
        check_scenario(scenario, "rip")


@pytest.mark.lab
def test_a_machine_without_open_vswitch_is_told_what_to_install(tmp_path):
    result = hocket("demo", env=os.environ | {"PATH": str(tmp_path)}, cwd=tmp_path)
    assert result.returncode == 1
    assert "openvswitch-switch" in result.stderr
    assert "Traceback" not in result.stderr
