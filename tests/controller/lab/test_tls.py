import time

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS, open_network
from hocket.emulation.waiting import wait_for
from support.certificates import issue
from support.lab import leaf_spine, pings
from support.live import rules_on

pytestmark = pytest.mark.lab


def test_only_a_switch_with_the_right_certificate_is_programmed():
    with open_network(leaf_spine(2, 1, 1)) as network:
        folder = network.folder
        authority, _ = issue(folder, "authority")
        issue(folder, "impostor")
        cert, key = issue(folder, "controller", "authority")
        daemon = Daemon(network, "--tls-cert", cert, "--tls-key", key, "--switch-ca", authority)
        daemon.start(wait=False)

        def dial(signer):
            cert, key = issue(folder, f"switch-of-{signer}", signer)
            network.ovs.vsctl("set-ssl", key, cert, authority)
            for bridge in (network.names[switch] for switch in network.fabric.switches):
                network.ovs.vsctl("set-controller", bridge, f"ssl:{OPENFLOW_ADDRESS}")

        try:
            wait_for(lambda: "serving" in daemon.log_path.read_text(), "the daemon")
            time.sleep(1.5)
            dial("impostor")
            time.sleep(3)
            assert rules_on(network, "l0") == []
            dial("authority")
            wait_for(lambda: pings(network, "h0", "h1"), "forwarding")
        finally:
            daemon.kill()
