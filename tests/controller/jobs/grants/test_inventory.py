import pytest

from hocket.controller.jobs.grants.inventory import Pool, load_inventory
from hocket.controller.jobs.grants.specs import Variant
from hocket.formats.errors import InputError
from hocket.topology.document import load_fabric
from hocket.traffic.profile import Collective, Exchange, Profile
from support.lab import EXAMPLES, leaf_spine


def test_the_example_describes_the_demo_s_fabric():
    inventory = load_inventory(EXAMPLES / "cluster.yaml", load_fabric(EXAMPLES / "demo.yaml"))
    assert inventory.pools == {Pool("A100-40", 8): 8, Pool("V100-16", 4): 4}
    assert inventory.hosts["h8"].memory_bytes == 16e9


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


def test_tensor_parallel_workers_count_a_rank_for_each_gpu():
    workers = Profile(3, (Collective("all_reduce", 8), Exchange(((2, 1, 5),))))
    variant = Variant(Pool("T4", 4), 1, workers, widths=(2, 1, 2))
    assert variant.size.gpus == 2
    by_gpu = Collective("all_reduce", 8, ((0, 2, 3),)), Exchange(((3, 2, 5),))
    assert variant.profile_by_gpu() == Profile(5, by_gpu)
