import json
import re
from pathlib import Path

import pytest

from hocket.formats.errors import InputError
from hocket.simulation.document import load_scenario
from hocket.topology.document import fabric_to_document, load_fabric, read_fabric
from hocket.topology.readers.survey import Supplement
from hocket.topology.writers import WRITERS

EXAMPLES = Path(__file__).parents[2] / "examples/fabrics"
COUNTS = {
    "cumulus.dot": (5, 4, 9),
    "lab.clab.yml": (3, 4, 7),
    "simai.txt": (4, 3, 6),
    "topology.conf": (32, 6, 40),
    "hosts.csv": (5, 6, 10),
}


def counts(fabric):
    return len(fabric.hosts), len(fabric.switches), len(fabric.links)


@pytest.fixture
def read(tmp_path):
    def read(text, name="fabric", **given):
        (tmp_path / name).write_bytes(text.encode())
        return read_fabric(tmp_path / name, Supplement(**given))

    return read


@pytest.mark.parametrize(
    ("name", "expected", "lacks"),
    [
        ("lingjun-topo.csv", (847, 119 + 3 + 1, 847 + 119 + 3), ["link_rate", "uplinks"]),
        ("Spectrum-X_128g_8gps_400Gbps_A100", (128, 72, 640), []),
        ("topology.conf", (96, 19, 114), ["link_rate", "uplinks"]),
        ("clos02.clab.yml", (4, 10, 16), ["link_rate"]),
    ],
)
def test_public_files(shared, name, expected, lacks):
    reading = read_fabric(shared / "data/fabrics" / name)
    assert (counts(reading.fabric), list(reading.lacks)) == (expected, lacks)


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n", "  \n\n").rstrip(),
        lambda text: text.replace("\n", "\r"),
    ],
)
def test_a_file_reads_alike_however_it_is_saved_or_named(read, name, resave):
    clean = read_fabric(EXAMPLES / name).fabric
    assert counts(clean) == COUNTS[name]
    saved = read(resave((EXAMPLES / name).read_text())).fabric
    assert fabric_to_document(saved) == fabric_to_document(clean)


def test_dot_gives_ports_rates_and_a_host_for_each_nic():
    fabric = load_fabric(EXAMPLES / "cumulus.dot")
    assert fabric.hosts["gpu01:eth2"].server == "gpu01"
    assert {str(link): link.rate_bps for link in fabric.links}.items() >= {
        ("leaf02:52 - spine02:2", 400e9),
        ("gpu03:0 - leaf01:3", 200e9),
    }


def test_dot_with_ports_alone_tells_hosts_and_management_by_their_names(read):
    reading = read("""graph G {
        hostidtype="hostname"
        "a":"eth0" -- "tor":"swp1"; "b:eth0" -- "tor:swp2"
        subgraph upper { tor:swp49 -- top:swp1s0; top:swp7 -- top:swp8 }
        tor:eth0 -- side:swp1; top:eth0 -- side:swp2; a:eth1 -- side:swp3
    }""")
    assert (list(reading.fabric.hosts), list(reading.fabric.switches)) == (
        ["a", "b"],
        ["tor", "top"],
    )
    assert any("3 links of the management network" in note for note in reading.notes)


def test_dot_that_marks_no_hosts_asks_for_them(read):
    text = 'graph { edge [speed="10G"]; s -- {a b c}; s -- t }'
    with pytest.raises(InputError, match=r"which nodes are hosts \(`hosts`\)"):
        read(text).complete()
    assert counts(read(text, hosts="a,b", ignore="c").complete()) == (2, 2, 3)


def test_containerlab_routers_are_switches_although_they_run_linux(read):
    reading = read("""
topology:
  kinds: {linux: {image: alpine}}
  groups: {leaves: {kind: linux, image: quay.io/frrouting/frr}}
  nodes: {r: {group: leaves}, a: {kind: linux}, b: {kind: linux}}
  links:
    - {endpoints: ["a:eth1", "r:eth1"], vars: {speed: 25G}}
    - {endpoints: ["b:eth1", "r:eth2"], labels: {speed: 10 Gbps}}
    - {type: dummy, endpoint: {node: r, interface: eth9}}
""")
    assert [(link.b, link.rate_bps) for link in reading.complete().links] == [
        ("r", 25e9),
        ("r", 10e9),
    ]


def test_simai_has_servers_and_no_nvswitches():
    fabric = load_fabric(EXAMPLES / "simai.txt")
    assert [host.server for host in fabric.hosts.values()] == ["server0"] * 2 + ["server1"] * 2
    assert list(fabric.switches) == ["s6", "s7", "s8"]


def test_ns3_may_end_in_prose(read):
    text = "3 1 2\n0\n0 1 100Gbps 0.001ms 0\n0 2 25 Gbps 0.001ms 0\n\nFirst line: total node #\n"
    assert [link.rate_bps for link in read(text).complete().links] == [100e9, 25e9]


@pytest.mark.parametrize("children", ["Switches=leaf[1-4]", ""])
def test_scontrol_reads_as_the_file_that_it_came_from(read, children):
    lines = [
        f"SwitchName=leaf{i + 1} Level=0 LinkSpeed=1 Nodes=gpu[{8 * i + 1:02}-{8 * i + 8:02}]"
        for i in range(4)
    ]
    lines += [f"switchname=spine{i} Level=1 Nodes=gpu[01-32] {children}" for i in (1, 2)]
    shown = read("\n".join(["$ scontrol show topology", *lines])).fabric
    assert shown.links == read_fabric(EXAMPLES / "topology.conf").fabric.links


def test_a_slurm_node_under_two_leaves_is_a_server_with_two_nics(read):
    text = "SwitchName=a Nodes=n[1-2]\nSwitchName=b \\\n Nodes=n1,n2\nSwitchName=c Switches=a,b"
    assert list(read(text).fabric.hosts) == ["n1:a", "n1:b", "n2:a", "n2:b"]


def test_a_table_keeps_addresses_and_tells_racks_of_one_name_apart(read):
    text = (EXAMPLES / "hosts.csv").read_text()
    fabric = read("Our cluster\n\n" + text.replace(",", ";").replace("rack", " RACK")).fabric
    assert [fabric.edge_of(host) for host in ("gpu1", "gpu4")] == ["east/r1", "west/r1"]
    assert fabric.hosts["gpu3"].address == "10.1.2.1"
    renamed = text.replace("rack,pod,core", "Row A,hall,site")
    assert counts(read(renamed, levels="row a, hall").fabric) == (5, 5, 8)


def test_routing_asks_for_what_is_missing_and_takes_it_by_name(tmp_path):
    scenario = tmp_path / "scenario.yaml"
    jobs = "jobs: [{name: a, hosts: [gpu1, gpu4], phases: [{compute: 1}]}]"
    table = json.dumps(str(EXAMPLES / "hosts.csv"))
    scenario.write_text(f"fabric: {table}\n{jobs}")
    with pytest.raises(InputError, match=r"hosts.csv: routing needs .*`link_rate`.*`uplinks`"):
        load_scenario(scenario)
    given = "link_rate: 100G, uplink_rate: 400G, uplinks: [2, 3]"
    scenario.write_text(f"fabric: {{file: {table}, {given}}}\n{jobs}")
    fabric = load_scenario(scenario).fabric
    pairs = ("gpu1", "east/r1"), ("east/r1", "east"), ("east", "top")
    rates = [[fabric.links[i].rate_bps for i in fabric.links_between(*pair)] for pair in pairs]
    assert rates == [[100e9], [400e9] * 2, [400e9] * 3]


@pytest.mark.parametrize("kind", ["yaml", "json", "dot"])
@pytest.mark.parametrize("name", ["simai.txt", "placement.yaml"])
def test_a_converted_fabric_reads_back_the_same(read, name, kind):
    reading = read_fabric(EXAMPLES / name)
    again = read(WRITERS[kind](reading), f"converted.{kind}").complete()
    assert fabric_to_document(again) == fabric_to_document(reading.fabric)


def test_a_fabric_converts_to_slurm_without_rates():
    written = WRITERS["slurm"](read_fabric(EXAMPLES / "topology.conf"))
    assert written.splitlines() == (EXAMPLES / "topology.conf").read_text().splitlines()[1:]


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("graph {\n a -- b\n c -- ]\n}", {}, "line 3: not valid DOT"),
        ("graph { a:eth1 -- s:swp1; b:eth1 -- s:swp1 }", {}, "b -- s: port swp1 of 's' has two"),
        ("graph { a:eth1 -- s:swp1 [speed=100] }", {}, "'100' as a speed with its unit"),
        ("graph { a -- s }", {"hosts": "b"}, "`hosts` has 'b', which is not here"),
        ("graph { a:eth1 -- s:swp1 }", {"uplinks": 2}, "`uplinks` does not apply"),
        ("SwitchName=a Node=n1", {}, "line 1: unknown key 'Node'; did you mean 'Nodes'"),
        ("SwitchName=leaf Nodes=n1\nSwitchName=b Switches=laef", {}, "line 2: there is no switch"),
        ("SwitchName=a Nodes=n[1-4", {}, "line 1: 'n[1-4' has a bracket with no partner"),
        ("SwitchName=a Nodes=n[1-999999999]", {}, "more than 131,072 hosts"),
        ("SwitchName=a Nodes=@group[1]", {}, "is not a host list"),
        ("BlockName=b1 Nodes=n[1-4]\nBlockSizes=4,12", {}, "a power of two, and 12 is not"),
        ("host,ip,rack\nn[1-2],10.0.0.1,r", {}, "line 2, column host: 'n[1-2]' is 2 hosts"),
        (
            "3 1 2\n0\n0 1 1Gbps 1ms 0",
            {},
            "line 1: the header promises 2 links, but the file has 1",
        ),
        ("3 1 1\n0\n0 7 1Gbps 1ms 0", {}, "line 3: no node 7"),
        ("3 2 1\n0\n0 1 1Gbps 1ms 0", {}, "line 2: the header promises 2 switch ids"),
        ("host,rack\na,r\na,r", {}, "line 3, column host: 'a' is also on line 2"),
        ("host,rack\na,r\nb,", {}, "line 3, column rack: this cell is empty"),
        ("host,rack\na,r1\nb,R1", {}, "line 3, column rack: 'R1' here, but 'r1' on line 2"),
        ("kind:\xa0fat-tree\nk: 4", {}, "no-break space"),
        ("host,row\na,r", {}, "name the switches' columns with `levels`, lowest first, from: row"),
        ("host,rack,pod\na,r,p", {"uplinks": "1,2"}, "one for each tier below the top: 1"),
        ("topology:\n nodes: {a: }\n links:\n  - endpoints: [a:1, b:1]", {}, "line 4: topology.l"),
        ("kind: fat-tree\nk: 4", {"uplinks": 2}, "only for a file in another tool's format"),
        ("file: fabric", {}, "refer to one another in a circle"),
        ("Dear colleague,", {}, "not a fabric that Hocket knows"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(read, text, given, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        read(text, **given)
    assert re.search("/fabric[,:]", str(error.value))
