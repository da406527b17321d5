"""A `hocket node` on every host of the lab."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hocket.emulation.network.emulated import Network, OnOpenVSwitch

_ECHOES_EACH, _ECHOES_IN_ALL = 100, 3200
# The userspace switch pays for each packet at each hop.
_ECHOES_EACH_ON_BRIDGES, _ECHOES_IN_ALL_ON_BRIDGES = 60, 640
_PROBE_REPLIES_PER_S = 40
_LOG = "nodes"


def node_flags(network: Network) -> tuple[object, ...]:
    """The controller's settings that suit the echoes to what this network can carry."""
    each, in_all = (
        (_ECHOES_EACH_ON_BRIDGES, _ECHOES_IN_ALL_ON_BRIDGES)
        if isinstance(network, OnOpenVSwitch)
        else (_ECHOES_EACH, _ECHOES_IN_ALL)
    )
    echoes = min(each, in_all / len(network.fabric.hosts))
    return "--echoes-per-second", echoes, "--probe-replies-per-second", _PROBE_REPLIES_PER_S


@contextmanager
def running_nodes(network: Network, controller: str) -> Iterator[None]:
    """The nodes run during the block. It is an error if one ends earlier."""
    network.fix_neighbours()
    pids = [network.pid_of(host) for host in network.fabric.hosts]
    command = [sys.executable, "-m", "hocket.emulation.network.node_parent", controller, *pids]
    parent = network.spawn(command, log=_LOG)
    try:
        yield
        if parent.poll() is not None:
            raise network.sandbox.failure("a host's node stopped", _LOG)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(parent.pid, signal.SIGKILL)
        parent.wait()
