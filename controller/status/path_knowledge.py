"""What the paths that the controller reports stand for, under each way of forwarding."""

from typing import Literal

from hocket.controller.settings import Settings

Paths = Literal["installed", "next_hops", "steered", "observed", "hashed", "shadow"]

CAVEATS: dict[Paths, str] = {
    "installed": "",
    "next_hops": "Switches hashed among a route's next hops, and hashed all that had no route.",
    "steered": "Routers hashed the traffic, so only the paths that probes had shown are known.",
    "observed": "Routers hashed the traffic, so only the paths that probes had shown are known.",
    "hashed": "Under ECMP the switches hashed the traffic, so who used a link is not known.",
    "shadow": "In shadow mode the paths were only planned. The switches hashed the traffic.",
}
"""What a reader of the history must know of the paths that were recorded."""


def paths_under(settings: Settings) -> Paths:
    if settings.forwarding in ("hosts", "observe"):
        return "observed" if settings.forwarding == "observe" or settings.shadow else "steered"
    if settings.policy == "ecmp":
        return "hashed"
    if settings.shadow:
        return "shadow"
    return "next_hops" if settings.forwarding == "bgp" else "installed"
