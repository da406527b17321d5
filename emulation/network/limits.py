"""The fabrics that the lab can build."""

from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric

MAX_HOSTS = 128
MAX_SWITCHES = 80
MAX_LINKS = 400
_HIGHEST_PORT = 65279


def check_size(fabric: Fabric) -> None:
    for count, limit, things in (
        (len(fabric.hosts), MAX_HOSTS, "hosts"),
        (len(fabric.switches), MAX_SWITCHES, "switches"),
        (len(fabric.links), MAX_LINKS, "links"),
    ):
        if count > limit:
            raise InputError(
                f"the fabric has {count:,} {things}, and the lab holds at most {limit}; "
                "use `hocket simulate` for one of this size"
            )


def check_fabric(fabric: Fabric) -> None:
    """Raise `InputError` for a fabric that cannot be built from Open vSwitch bridges."""
    check_size(fabric)
    for channel in fabric.channels:
        if channel.src_port > _HIGHEST_PORT:
            raise InputError(
                f"port {channel.src_port} of {channel.src!r}: "
                f"Open vSwitch numbers ports up to {_HIGHEST_PORT}"
            )
    for switch in fabric.switches.values():
        if not switch.dpid:
            raise InputError(f"switch {switch.name!r}: Open vSwitch refuses datapath id 0")
