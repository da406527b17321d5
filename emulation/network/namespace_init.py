"""The first process of the lab's namespaces, which builds and holds the Mininet network.

When it exits, the kernel ends every process in the lab and frees every interface. It exits when
its connection to the lab's owner closes, so that happens however the owner dies.
"""

import os
import shutil
import signal
import sys
import threading
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from mininet.cli import CLI
from mininet.link import Intf
from mininet.net import Mininet
from mininet.node import OVSSwitch
from mininet.util import quietRun

from hocket.emulation.network.shaping import HOST_SYSCTLS, MTU_BYTES
from hocket.emulation.topo import FabricTopo
from hocket.topology.fabric import Fabric

# The kernel wants commas in a mask of more than 32 processors.
_PROCESSORS = f"{2 ** min(os.cpu_count() or 1, 32) - 1:x}"


class _Veth(Intf):  # type: ignore[misc]
    def config(self, **params: Any) -> Any:
        self.cmd("ip link set dev", self.name, "mtu", MTU_BYTES)
        # The userspace datapath neither completes checksums nor cuts up oversized segments.
        self.cmd("ethtool -K", self.name, "tx off rx off tso off gso off gro off")
        # A packet is otherwise received on whichever processor sent it, and can overtake another.
        self.cmd("echo", _PROCESSORS, f"> /sys/class/net/{self.name}/queues/rx-0/rps_cpus")
        return super().config(**params)


def build(topo: type[FabricTopo], fabric: Fabric) -> Mininet:
    # Otherwise Mininet raises limits by writing sysctls that the whole machine shares.
    Mininet.inited = True
    switch = partial(OVSSwitch, datapath="user", failMode="secure", batch=True)
    net = Mininet(topo(fabric), switch=switch, intf=_Veth, controller=None)
    for node in net.hosts:
        node.cmd("sysctl --ignore", *HOST_SYSCTLS)
    net.start()
    return net


def _relay(owner: Connection, requests: SimpleQueue[Any], folder: Path) -> None:
    try:
        while True:
            request = owner.recv()
            if request == signal.SIGINT:
                signal.pthread_kill(threading.main_thread().ident or 0, request)
            else:
                requests.put(request)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def main() -> None:
    owner, folder = Connection(int(sys.argv[1])), Path(sys.argv[2])
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_relay, args=(owner, requests, folder), daemon=True).start()
    quietRun("ip link set lo up")
    quietRun("mount -t sysfs sysfs /sys")  # To list this namespace's interfaces.
    quietRun("sysctl --ignore net.ipv6.conf.default.disable_ipv6=1")
    owner.send(None)
    net = build(*requests.get())
    owner.send({node.name: node.pid for node in net.values() if node.inNamespace})
    while True:
        os.environ.update(requests.get())
        CLI(net)
        owner.send(None)


if __name__ == "__main__":
    main()
