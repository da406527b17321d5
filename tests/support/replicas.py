"""Two replicas in the lab, and Open vSwitch's own record of what each did to it."""

import re
import signal
from contextlib import contextmanager

from hocket.controller.api.client import connect
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.waiting import wait_for

PORTS = {"first": 6654, "second": 6655}
_RECEIVED = re.compile(r"tcp:127\.0\.0\.1:(\d+): received: OFPT_(\w+) (.*)")


class Replica(Daemon):
    def __init__(self, network, name, url):
        self.openflow = openflow = f"127.0.0.1:{PORTS[name]}"
        super().__init__(network, "--store", url, name=name, openflow=openflow)

    def follow(self):
        """Start while the other leads."""
        self.log_path.write_text("")
        self.start(wait=False)
        self.await_log("following")

    def wake(self):
        """End a freeze, during which the other has taken over."""
        self.log_path.write_text("")
        self.process.send_signal(signal.SIGCONT)
        self.await_log("following")

    def await_switches(self):
        """Open vSwitch takes up to 8 s to redial a replica that was away."""
        command = ["ss", "-Htn", "state", "established", "src", self.openflow]

        def all_connected():
            connections = self._network.run(command).stdout.splitlines()
            return len(connections) == len(self._network.fabric.switches)

        wait_for(all_connected, "the switches to connect")

    def await_log(self, text):
        wait_for(lambda: self.check_alive() or text in self.log_path.read_text(), text, 60)


@contextmanager
def dialled(network, name, url):
    """A leader that has installed its rules. Switches are told of it once it listens."""
    replica = Replica(network, name, url)
    replica.log_path.write_text("")
    try:
        replica.start(wait=False)
        replica.await_log("serving")
        network.set_controllers([replica.openflow])
        replica.await_installed()
        yield replica
    finally:
        replica.kill()


@contextmanager
def replicas(network, url):
    """A leader that has installed its rules, and a follower."""
    second = Replica(network, "second", url)
    with dialled(network, "first", url) as first:
        try:
            second.follow()
            network.set_controllers([first.openflow, second.openflow])
            yield first, second
        finally:
            second.kill()


def addresses(*daemons):
    return ",".join(daemon.address for daemon in daemons)


def client_of(*daemons):
    return connect(addresses(*daemons))


def record_openflow(network):
    for command in ("vlog/set vconn:console:dbg", "vlog/disable-rate-limit vconn"):
        network.run(["ovs-appctl", *command.split()])


def openflow_received(network):
    """Each claim and each change of a table, as the replica's name and the generation or None."""
    names = {port: name for name, port in PORTS.items()}
    log = network.sandbox.log_path("vswitchd").read_text(errors="replace")
    for port, kind, body in _RECEIVED.findall(log):
        if claim := kind == "ROLE_REQUEST" and re.search(r"generation_id=(\d+)", body):
            yield names[int(port)], int(claim[1])
        elif kind in ("FLOW_MOD", "GROUP_MOD"):
            yield names[int(port)], None
