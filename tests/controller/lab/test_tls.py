import re

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS, open_network
from hocket.emulation.waiting import wait_for
from support.certificates import issue
from support.lab import leaf_spine, pings
from support.live import rules_on

pytestmark = pytest.mark.lab

# What Open vSwitch logs when its peer ends a TLS session that it has begun.
REFUSAL = re.compile(r"stream_ssl.*SSL_(connect|read|write)")


def test_only_a_switch_with_the_right_certificate_is_programmed():
    with open_network(leaf_spine(2, 1, 1)) as network:
        folder = network.folder
        authority, _ = issue(folder, "authority")
        issue(folder, "impostor")
        cert, key = issue(folder, "controller", "authority")
        daemon = Daemon(network, "--tls-cert", cert, "--tls-key", key, "--switch-ca", authority)
        daemon.start(wait=False)

        def dial(name, signer):
            cert, key = issue(folder, name, signer)
            network.ovs.vsctl("set-ssl", key, cert, authority)
            # Open vSwitch dials a new address at once, but backs off from one that has failed.
            for bridge in bridges:
                network.ovs.vsctl("del-controller", bridge)
                network.ovs.vsctl("set-controller", bridge, f"ssl:{OPENFLOW_ADDRESS}")

        bridges = [network.names[switch] for switch in network.fabric.switches]
        switches_log = network.sandbox.log_path("vswitchd")
        try:
            wait_for(lambda: "serving" in daemon.log_path.read_text(), "the daemon")
            dial("stranger", "impostor")
            wait_for(lambda: REFUSAL.search(switches_log.read_text()), "the impostor's refusal")
            assert " connected from" not in daemon.log_path.read_text()
            assert rules_on(network, "l0") == []

            dial(f"dpid-{network.fabric.switches['l1'].dpid:x}", "authority")
            complaint = re.compile(r"claims to be l0 .* but its certificate is for")
            wait_for(lambda: complaint.search(daemon.log_path.read_text()), "a complaint")
            wait_for(lambda: rules_on(network, "l1"), "the rules of the switch that it names")
            assert rules_on(network, "l0") == []

            dial("any-switch", "authority")
            wait_for(lambda: pings(network, "h0", "h1"), "forwarding")
        finally:
            daemon.kill()
