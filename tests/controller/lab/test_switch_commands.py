"""Discovery, removal and admission on plain Open vSwitch bridges."""

import json
import time

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.waiting import wait_for
from hocket.topology.document import fabric_to_document
from support.lab import fat_tree, link_between
from support.live import in_place_of_the_daemon, rules_on, state_of, wait_for_alarm

pytestmark = [pytest.mark.lab, pytest.mark.slow]


@pytest.fixture(scope="module")
def network():
    with open_network(fat_tree(hosts_per_edge=1)) as network:
        yield network


def test_discovery_finds_the_one_cable_that_the_file_in_use_has_wrong(network):
    document, path = fabric_to_document(network.fabric), network.folder / "in-use.json"
    cable = network.fabric.links[link := link_between(network, "a0-0", "c0")]
    document["links"][link]["ports"][1] = 9
    path.write_text(json.dumps(document))
    code, _, said = in_place_of_the_daemon(network, "fabric", "discover", path, "--wait", 3)
    assert code == 1
    assert said.splitlines()[-3:-1] == [
        "found 8 hosts, 20 switches, 40 links",
        f"not seen: link a0-0:{cable.a_port} - c0:9",
    ]
    assert f"c0:{cable.b_port}" in said.splitlines()[-1]
    assert not rules_on(network, "c0")


def test_a_table_lost_without_a_restart_is_noticed_and_the_base_layer_is_removed_only_on_demand(
    network,
):
    with Daemon(network) as daemon:
        assert not state_of(daemon).alarms
        time.sleep(2)
        # This is what standalone mode does some time after it has lost its controller.
        network.set_controllers(["127.0.0.1:1"], ["c0"])
        network.ofctl("c0", "del-flows")
        wait_for(lambda: not all(each.connected for each in state_of(daemon).switches), "c0 to go")
        network.set_controllers(["127.0.0.1:6653"], ["c0"])
        assert wait_for_alarm(daemon, "set its fail mode to secure").startswith("c0")
    code, _, said = in_place_of_the_daemon(network, "remove-rules", daemon.fabric_path)
    assert code
    assert "nothing was removed" in said
    assert rules_on(network, "e0-0")
    code, _, _ = in_place_of_the_daemon(
        network, "remove-rules", daemon.fabric_path, "--base-layer-too"
    )
    assert (code, rules_on(network, "e0-0")) == (0, [])
    assert "group_id" not in network.ofctl("e0-0", "dump-groups")
