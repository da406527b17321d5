"""Which servers have the GPUs that a job was sized for."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache

from hocket.formats.errors import InputError
from hocket.planning.placement.pools import NoRoomError
from hocket.topology.fabric import Fabric
from hocket.training.gpus import gpu_named


def is_suitable(gpu_type: str | None, wanted: Collection[str]) -> bool:
    """A job that names no type runs anywhere, and a server of no stated type takes any job."""
    return not wanted or not gpu_type or _spelling(gpu_type) in map(_spelling, wanted)


def unsuitable_hosts(fabric: Fabric, wanted: Collection[str]) -> set[str]:
    """The NICs of the servers whose GPUs are of another type."""
    others = [each for each in fabric.servers.values() if not is_suitable(each.gpu_type, wanted)]
    if others and len(others) == len(fabric.servers):
        has = ", ".join(sorted({server.gpu_type or "" for server in others}))
        raise NoRoomError(f"needs {' or '.join(wanted)}, and the fabric's GPUs are {has}")
    return {nic for server in others for nic in server.nics}


@cache
def _spelling(name: str) -> str:
    with suppress(InputError):
        name = gpu_named(name)
    return name.upper()
