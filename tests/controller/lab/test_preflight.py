"""`hocket fabric test`, through real nodes on FRR routers."""

import json

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.nodes import node_flags, running_nodes
from hocket.emulation.network.routed import open_routed_network
from support.commands import hocket
from support.lab import RATE_BPS, leaf_spine, link_between

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.slow]


def test_it_passes_a_sound_fabric_and_names_a_lossy_link_and_a_slow_nic():
    with (
        open_routed_network(leaf_spine(leaves=3)) as network,
        Daemon(network, "--forwarding", "observe", *node_flags(network)) as daemon,
    ):
        command = "fabric", "test", "--controller", daemon.address, "--seconds"
        assert "no node is connected" in hocket(*command, 5).stderr
        with running_nodes(network, daemon.address):
            daemon.await_echoes()
            sound = hocket(*command, 5)
            network.set_losses({link_between(network, "l1", "s0"): 0.02})
            network.set_rates({link_between(network, "h4", "l2"): RATE_BPS / 4})
            faulty = hocket(*command, 12, "--json")

    assert sound.returncode == 0, sound.stdout
    assert "good: no fault was found on 12 links" in sound.stdout
    assert "The rate was measured on 12 links" in sound.stdout
    assert faulty.returncode == 1
    found = {(each["kind"], *each["link"]) for each in json.loads(faulty.stdout)["incidents"]}
    assert found == {("lossy_link", "l1", "s0"), ("slow_link", "h4", "l2")}
