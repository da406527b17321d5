import pytest

from hocket.formats.errors import InputError
from hocket.planning.cluster.inventory import Pool, load_inventory
from hocket.planning.cluster.specs import Configuration
from hocket.topology.document import fabric_from_document, load_fabric
from hocket.traffic.profile import Block, Checkpoint, Collective, Exchange, Join, Profile
from support.lab import EXAMPLES, leaf_spine


def test_the_example_describes_the_demo_s_fabric():
    inventory = load_inventory(EXAMPLES / "cluster.yaml", load_fabric(EXAMPLES / "demo.yaml"))
    assert inventory.pools == {Pool("A100-40", 8): 8, Pool("V100-16", 4): 4}
    assert inventory.nodes["h8"].memory_bytes == 16e9


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("gpus:\n- {hosts: [h0, H1], type: T4, count: 1}", "line 2.*did you mean 'h1'"),
        ("gpus:\n- {hosts: [h0, 'h[0-1]'], type: T4, count: 1}", "'h0' is listed twice"),
        ("gpus:\n- {hosts: h0, type: T4, count: 0}", r"line 2: gpus\[0\].count"),
        ("version: 2\ngpus: []", "up to version 1"),
        ("gpus: [{hosts: h0, type: T4, count: 1}]\ncheckpoint: 1min", "line 2: checkpoint"),
    ],
)
def test_a_bad_cluster_file_names_the_line_and_the_cause(tmp_path, text, complaint):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        load_inventory(tmp_path / "cluster.yaml", leaf_spine())


def on_rails(folder, text):
    keys = {"kind": "leaf-spine", "leaves": 8, "spines": 2, "hosts_per_leaf": 3, "rails": 8}
    (folder / "cluster.yaml").write_text(text)
    fabric = fabric_from_document(keys | {"gpu": "H100-80", "storage_hosts": 1})
    return fabric, load_inventory(folder / "cluster.yaml", fabric)


def test_a_server_is_one_node_and_storage_is_never_granted(tmp_path):
    fabric, inventory = on_rails(tmp_path, "gpus: [{hosts: ['server[0-1]', storage0]}]")
    assert inventory.pools == {Pool("H100-80", 8): 2}
    assert inventory.left_out == ("storage0",)
    assert list(inventory.devices_at(fabric.servers["server1"].nics[5])) == [5]
    with pytest.raises(InputError, match="is listed twice"):
        on_rails(tmp_path, f"gpus: [{{hosts: [server0, {fabric.servers['server0'].nics[3]}]}}]")


def test_blocks_joins_and_checkpoints_keep_their_places_among_gpus():
    def profile(ranks, size, group):
        ring = Collective("all_reduce", size, group, wait=False)
        return Profile(ranks, (Block((ring, Join()), repeat=3), Block((Checkpoint(9),), every=5)))

    configuration = Configuration(Pool("T4", 4), 1, profile(2, 8, None), widths=(2, 2))
    assert configuration.profile_by_gpu() == profile(4, 4, ((0, 2), (1, 3)))


def test_tensor_parallel_workers_count_a_rank_for_each_gpu():
    workers = Profile(3, (Collective("all_reduce", 8), Exchange(((2, 1, 5),))))
    configuration = Configuration(Pool("T4", 4), 1, workers, widths=(2, 1, 2))
    assert (configuration.nodes, configuration.size.gpus) == (2, 8)
    by_gpu = Collective("all_reduce", 8, ((0, 2, 3),)), Exchange(((3, 2, 5),))
    assert configuration.profile_by_gpu() == Profile(5, by_gpu)
