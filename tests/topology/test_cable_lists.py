import random
import re
from pathlib import Path

import pytest

from hocket.formats.errors import InputError
from hocket.routing.router import RoutingOptions
from hocket.simulation.document import load_scenario
from hocket.simulation.simulator import simulate
from hocket.topology.document import fabric_to_document, read_fabric
from hocket.topology.inspection import faults_of
from hocket.topology.naming import resolve_hosts, resolve_links
from hocket.topology.readers.survey import Supplement
from hocket.topology.writers import WRITERS

CASES = Path(__file__).parent / "cases"
EXAMPLES = Path(__file__).parents[2] / "examples/fabrics"
CABLES = [
    ("gpu1", "eth1", "leaf1", "Ethernet0", 400),
    ("gpu2", "eth1", "leaf2", "Ethernet0", 200),
    ("leaf1", "Ethernet8", "spine1", "Ethernet0", 800),
    ("leaf2", "Ethernet8", "spine1", "Ethernet8", 800),
]


@pytest.fixture
def read(tmp_path):
    def read(text, name="fabric.csv", **given):
        (tmp_path / name).write_text(text)
        return read_fabric(tmp_path / name, Supplement(**given))

    return read


def cables_of(fabric):
    return {fabric.link_label(i): link.rate_bps / 1e9 for i, link in enumerate(fabric.links)}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("StartDevice,StartPort,EndDevice,EndPort,BandWidth,VlanID", "{0},{1},{2},{3},{4}000,7"),
        ("Device A;Termination A;Device B;Termination B;Rack A;Speed", "{0};{1};{2};{3};r;{4}G"),
        ("Side A,Termination A,Side B,Termination B,Speed (Kbps)", "{2},{3},{0},{1},{4}000000"),
        ("A-End Device,A-End Port,Z-End Device,Z-End Port,Gb/s", "{0},{1},{2},{3},{4}"),
        ("From\tTo\tLink Speed", "{0}:{1}\t{2}:{3}\t{4} GbE"),
        ("Leaf Port,Host,Leaf,Port,Speed,State", '{3},{0},{2},{1},"{4},000",Up.'),
        ("Device,Port,Device,Port,Speed", "{0},{1},{2},{3},{4}GBASE-SR4"),
        ("Host,Port,Switch,Switch Port,Speed", "{0},{1},{2},{3},{4}Gbps"),
        ("src_host,src_if,src_speed,dst_host,dst_if,dst_speed", "{0},{1},800G,{2},{3},{4}G"),
        ("STARTDEVICE,startport,ENDDEVICE,endport,Band Width", "{0},{1},{2},{3},{4}000"),
        ("Source,,Destination,,Speed\nDevice,Port,Device,Port,", "{0},{1},{2},{3},{4}GE"),
        ("Device,Port,Connected To,Connected Port,Speed", "{0},{1},{2},{3},QSFP-DD ({4}GE)"),
        ("Server Name,NIC,Leaf Switch,Port,Speed", "{0},{1},{2},{3},NDR{4}\n# gpu3,eth1,leaf1"),
        ("GPU Node,HCA,ToR,ToR Port,Speed", "{0},{1},{2},{3},{4} Gig"),
        ("From,To,Speed,Admin,Oper State", "{0}:{1},{2}:{3},{4}G,up,up\nx:1,y:1,,up,down"),
        (
            "termination_a_device,termination_a_name,termination_b_device,termination_b_name,speed",
            "{0},{1},{2},{3},{4}G\n{2},Ethernet64,TBD,,",
        ),
        ("Node,Port,Neighbor,Neighbor Port,Speed", "{0},{1},{2},{3},{4}G\n{2},{3},{0},{1},{4}G"),
    ],
)
def test_a_cable_list_reads_alike_whoever_wrote_it(read, header, row):
    reading = read("\n".join([header, *(row.format(*cable) for cable in CABLES)]))
    assert list(reading.complete().hosts) == ["gpu1", "gpu2"]
    assert cables_of(reading.fabric) == {f"{a}:{p} to {b}:{q}": g for a, p, b, q, g in CABLES}
    assert not reading.warnings


@pytest.mark.parametrize("name", ["two-ended.csv", "netbox-cables.csv"])
def test_both_ends_of_a_cable_may_be_switches(name):
    fabric = read_fabric(CASES / name).fabric
    assert (list(fabric.hosts), len(fabric.switches), len(fabric.links)) == (["gpu1", "gpu2"], 3, 4)


def test_only_the_back_end_s_cables_in_service_carry_training(read):
    reading = read("""A Device,A Port,A Role,B Device,B Port,B Role,Network,Status,Type
        x,p0,GPU Server,m,1,ToR Switch,backend,Connected,dac
        y,p0,GPU Server,m,2,ToR Switch,backend,Connected,dac
        x,p1,GPU Server,n,1,ToR Switch,frontend,Connected,dac
        x,p2,GPU Server,o,1,ToR Switch,OOB,Connected,cat6
        x,psu,GPU Server,strip,1,,,Connected,power
        y,p1,GPU Server,m,3,ToR Switch,backend,Planned,dac
        m,9,ToR Switch,,,,,,""")
    servers = reading.fabric.servers.values()
    assert [(each.nics, each.other_nics) for each in servers] == [
        (("x:p0",), ("x:p1",)),
        (("y",), ()),
    ]
    assert list(reading.fabric.switches) == ["m", "n"]


def test_what_is_guessed_or_passed_over_is_said_by_every_command(read, caplog):
    text = "From,To,Optic,Status\ngpu1,x,400G,burn-in\ngpu2,x,400G,\nx,y,,\nx,y,,\n"
    read(text, link_rate="100G").complete()
    assert "The column Optic is not used, and may matter" in caplog.text
    assert "the status 'burn-in' are taken to be in service" in caplog.text
    assert "what y may be, and they are taken as switches" in caplog.text


@pytest.mark.parametrize(
    ("heading", "cells", "warning"),
    [
        ("Data Rate", ("400", "200"), "Data Rate is not used, and may matter"),
        ("Cable Type", ("400G AOC", "200G AOC"), "Cable Type is not used, and may matter"),
        ("Link", ("up", "down"), "Link is not used, and may matter"),
        ("Gres", ("gpu:8", "gpu:8"), "Gres is not used, and may matter"),
        ("Role", ("GPU Server", "Load Balancer"), "'Load Balancer' are taken as servers"),
        ("Site", ("east", "west"), "'r1' is taken as one switch"),
    ],
)
def test_a_column_that_could_change_the_result_is_warned_of(read, heading, cells, warning):
    [said] = read(f"host,rack,{heading}\na,r1,{cells[0]}\nb,r1,{cells[1]}").warnings
    assert warning in said


@pytest.mark.parametrize("kind", ["yaml", "dot"])
def test_the_operator_s_port_names_survive_conversion(read, kind):
    reading = read_fabric(EXAMPLES / "cables.csv")
    fabric = read(WRITERS[kind](reading), f"converted.{kind}").complete()
    assert cables_of(fabric) == cables_of(reading.fabric)
    [link] = resolve_links(fabric, ["leaf2:swp17s0"])
    assert fabric.link_label(link) == "leaf2:swp17s0 to spine1:swp2"


@pytest.mark.parametrize(
    "path",
    [*map(EXAMPLES.joinpath, ["cables.csv", "hosts.csv", "topology.conf"]), CASES / "swapped.dot"],
)
def test_the_order_of_lines_never_matters(read, path):
    first, *lines = path.read_text().splitlines()
    last = [lines.pop()] if path.suffix == ".dot" else []
    random.Random(1).shuffle(lines)
    shuffled = read("\n".join([first, *lines, *last]), path.name).fabric
    assert fabric_to_document(shuffled) == fabric_to_document(read_fabric(path).fabric)


@pytest.mark.parametrize("name", ["swapped", "swapped-by-leaf", "swapped-rail-only"])
def test_swapped_cables_show_however_the_file_is_sorted(name):
    [fault] = faults_of(read_fabric(CASES / f"{name}.dot").fabric)
    assert re.search(r"swapped: gpu3:rail1 leads to leaf2:swp3.*gpu3:rail2 leads to leaf1", fault)
    assert not faults_of(read_fabric(CASES / "in-order.dot").fabric)


def test_a_slow_cable_in_a_host_table_slows_the_job(tmp_path):
    (tmp_path / "scenario.yaml").write_text(f"""
        fabric: {{file: "{CASES / "cabling.csv"}", link_rate: 400Gbps}}
        jobs:
          - name: train
            servers: gpu[1-2]
            phases: [{{collective: send, size: 5GB, groups: [[1, 3]]}}]
    """)
    scenario = load_scenario(tmp_path / "scenario.yaml")
    [job] = simulate(scenario, RoutingOptions("ecmp"), runs=1).jobs
    assert job.iteration_s == pytest.approx(5 * 8 / 200, rel=0.01)
    assert resolve_hosts(scenario.fabric, "gpu2:leaf1") == ("gpu2:mlx5_1",)


def test_an_inventory_gives_only_its_active_servers():
    assert list(read_fabric(CASES / "netbox-devices.csv").fabric.hosts) == ["gpu1", "gpu2"]


def test_a_server_s_model_does_not_make_it_a_switch(read):
    types = ["PowerEdge XE9680", "EPYC 64 Core", "ToR", "Core", "LeafRouter", "Login Node"]
    text = "host,rack,type\n" + "".join(f"n{i},r,{each}\n" for i, each in enumerate(types))
    assert list(read(text).fabric.hosts) == ["n0", "n1"]


@pytest.mark.parametrize("cell", ["8", "8.0", '"8,00"', "8 GPUs", "8x H100"])
def test_a_count_of_gpus_as_spreadsheets_write_it(read, cell):
    assert read(f"host,rack,GPU count\na,r,{cell}\n").fabric.servers["a"].gpus == 8


def test_a_table_says_which_gpu_a_nic_is_beside(read):
    text = "Server,NIC,GPU,Leaf\na,mlx5_0,1,l0\na,mlx5_1,GPU0,l1\n"
    assert read(text).fabric.servers["a"].rank_hosts == ("a:mlx5_1", "a:mlx5_0")


@pytest.mark.parametrize(
    "text", ["host,rack\nn1,b\nn2,a\nn3,b\n", "BlockName=b Nodes=n1,n3\nBlockName=a Nodes=n2\n"]
)
def test_a_rack_or_block_of_gb200_is_an_nvlink_domain(read, text):
    servers = read(text, "fabric", gpu="GB200", gpus_per_server=4).fabric.servers.values()
    assert [(each.nvlink_domain, each.nvlink_gpus) for each in servers] == [
        ("b", 8),
        ("a", 4),
        ("b", 8),
    ]
    assert read(text, "fabric", gpu="H100").fabric.servers["n1"].nvlink_domain == "n1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("From,To,Speed\ngpu1,leaf1,fast", "line 2, column Speed: 'fast' is not a rate"),
        ("From,To\ngpu1:a,leaf1:1\ngpu2:a,leaf1:1", "line 3: port 1 of 'leaf1' has two links"),
        ("From,To\ngpu1,leaf1\ngpu2,Leaf1", "line 3, column To: 'Leaf1' here, but 'leaf1'"),
        ("A,A Port,B,B Port\ngpu1,1,leaf1,1\n,2,leaf1,2", "line 3, column A: this cell is empty"),
        ("A,B,B Type\ngpu1,pp1,dcim.frontport", "column B Type: a cable to a patch panel"),
        ("A,A Role,B\nx,server,l\nx,leaf,s", "'x' is a leaf here, but a server further up"),
        ("host,rack,gpus\na,r,many", "line 2, column gpus: 'many' is not a number of GPUs"),
        ("host,leaf,gpus\na,l0,8\na,l1,4", "line 3: 'a' has `gpus` 4, but also 8"),
        ("Host,Switch 1,Switch 2\nnode1,switch1,switch2", "name the switches' columns"),
        ("Port A,Device B,Port B\neth1,leaf1,swp1", "no columns for the two ends of a cable"),
        ("From,To\ngpu1,leaf1\nleaf1.dc.example.com,spine1", "but 'leaf1' on line 2"),
        ("host,leaf\ngpu1,l0\nGPU1,l1", "line 3, column host: 'GPU1' here, but 'gpu1'"),
        ("Termination A,Termination B\neth1,swp1", "these are ports; add the columns Device A"),
        ("what,where\nx,y", "no columns for the two ends of a cable"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)
