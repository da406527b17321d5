"""Finding the fabric's server for the name by which a scheduler knows a machine."""

from functools import lru_cache

from hocket.topology.fabric import Fabric
from hocket.topology.servers import Server


def server_named(fabric: Fabric, name: str) -> Server | None:
    """Case does not count, since Kubernetes allows no capitals, and nor does a domain."""
    folded, name_in_lower_case = _by_lower_case(fabric), name.lower()
    return (
        fabric.servers.get(name)
        or folded.get(name_in_lower_case)
        or folded.get(name_in_lower_case.partition(".")[0])
    )


@lru_cache(maxsize=1)
def _by_lower_case(fabric: Fabric) -> dict[str, Server | None]:
    """A name that fits two servers names neither."""
    found: dict[str, Server | None] = {}
    for name, server in fabric.servers.items():
        found[name.lower()] = None if name.lower() in found else server
    return found
