"""What the lab builds for each way of forwarding, and how much that can carry."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from hocket.emulation.network.emulated import Network, open_network
from hocket.emulation.network.hybrid import open_hybrid_network
from hocket.emulation.network.peered import open_peered_network
from hocket.emulation.network.routed import open_routed_network
from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class Switching:
    """One kind of switch. `speed` is the rate that it can carry, over Open vSwitch's."""

    open: Callable[[Fabric, bool], AbstractContextManager[Network]]
    routes: bool
    speed: float = 1.0


_ROUTERS = Switching(open_routed_network, routes=True, speed=5.0)

_BY_FORWARDING = {
    "observe": _ROUTERS,
    "hosts": _ROUTERS,
    "bgp": Switching(open_peered_network, routes=True, speed=_ROUTERS.speed),
    "hybrid": Switching(open_hybrid_network, routes=True),
    "openflow": Switching(open_network, routes=False),
}


def switching_for(forwarding: str) -> Switching:
    if forwarding not in _BY_FORWARDING:
        raise InputError(f"--forwarding is one of {', '.join(_BY_FORWARDING)}, not {forwarding!r}")
    return _BY_FORWARDING[forwarding]
