"""Which of its server's NICs a rank may send from, and which GPU it has."""

import fcntl
import re
import socket
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address
from pathlib import Path

from hocket.agent.nccl_settings import nccl_number, with_nccl_files

DEVICES = Path("/dev")
RDMA_DEVICES = Path("/sys/class/infiniband")

_SIOCGIFADDR = 0x8915
_NCCL_CHANNELS_A_NIC = 2
_NCCL_MAX_QPS = 128
_LOCAL_RANKS = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK")


@dataclass(frozen=True)
class Place:
    """What a rank knows of where it is. The controller, which has the fabric, chooses its NIC."""

    address: str
    host_name: str
    nics: tuple[str, ...]
    gpu: int | None
    queue_pairs: int = 0
    """How many the rank's backend opens between two NICs, at least. It is 0 if not known."""
    node: str = ""
    """The scheduler's name for the server, where the rank runs in a pod."""


def locate(
    environ: Mapping[str, str], address: str, uses_nccl: bool, device: int | None = None
) -> Place:
    """`address` is the user's, if any, and `device` is CUDA's index. This may wait for DNS."""
    environ = with_nccl_files(environ)
    rdma = _rdma_addresses(environ) if uses_nccl else []
    per_channel = min(max(nccl_number(environ, "NCCL_IB_QPS_PER_CONNECTION", 1), 1), _NCCL_MAX_QPS)
    queue_pairs = _NCCL_CHANNELS_A_NIC * per_channel if rdma else 0
    gloo = _addresses_of(environ.get("GLOO_SOCKET_IFNAME", "").split(","))
    sockets = _nccl_interfaces(environ)
    own = address or next(iter(gloo + sockets), None) or _address_towards_peers(environ)
    # NCCL's data need not take the interface by which it met its peers, but any other's does.
    nics = [address] if address else (rdma or sockets) if uses_nccl else (gloo or [own])
    gpu, node = gpu_of(environ, device), environ.get("HOCKET_NODE", "").strip()
    if node and gpu is not None:
        gpu = _pick(_gpu_files(), gpu)
    return Place(own, socket.gethostname(), tuple(nics), gpu, queue_pairs, node)


def _gpu_files() -> list[int]:
    """A pod finds its GPUs numbered from 0, but their device files keep the server's numbers."""
    names = (re.fullmatch("nvidia([0-9]+)", file.name) for file in DEVICES.glob("nvidia*"))
    return sorted(int(name[1]) for name in names if name)


def _address_towards_peers(environ: Mapping[str, str]) -> str:
    """The address that reaches the peers, or else the host's name."""
    if peer := environ.get("MASTER_ADDR") or environ.get("SLURM_LAUNCH_NODE_IPADDR"):
        with suppress(OSError, UnicodeError):
            if not (address := source_towards(peer)).startswith("127."):
                return address
    return socket.gethostname()


def source_towards(destination: str) -> str:
    """Connecting a UDP socket looks up the route and sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((destination, 1))
        source: str = probe.getsockname()[0]
        return source


def local_addresses() -> list[str]:
    """The first IPv4 address of each interface in this thread's network namespace."""
    return _addresses_of([name for _, name in socket.if_nameindex()])


def interfaces_by_address() -> dict[str, list[str]]:
    """The two ports of a NIC may both have its address."""
    found: dict[str, list[str]] = {}
    for _, name in socket.if_nameindex():
        for address in _addresses_of([name]):
            found.setdefault(address, []).append(name)
    return found


def gpu_of(environ: Mapping[str, str], device: int | None = None) -> int | None:
    """The index of the rank's GPU among all of its server's, if anything tells."""
    local_rank = next((n[0] for name in _LOCAL_RANKS if (n := _numbers(environ, name))), None)
    visible = _numbers(environ, "CUDA_VISIBLE_DEVICES")
    granted = _numbers(environ, "SLURM_STEP_GPUS") or _numbers(environ, "SLURM_JOB_GPUS")
    # A process that is confined to some of the GPUs finds them numbered from 0.
    if visible == list(range(len(granted))):
        visible = granted
    elif visible == [0]:
        return _pick(granted, local_rank or 0)
    if len(visible) == 1:
        return visible[0]
    index = local_rank if device is None else device
    return None if index is None else _pick(visible, index)


def _pick(gpus: list[int], index: int) -> int:
    return gpus[index] if index < len(gpus) else index


def _numbers(environ: Mapping[str, str], name: str) -> list[int]:
    """A list such as `2,3`. Anything else, such as GPUs' UUIDs, gives an empty one."""
    items = environ.get(name, "").replace(",", " ").split()
    return list(map(int, items)) if all(re.fullmatch("[0-9]{1,6}", i) for i in items) else []


def nccl_filter(text: str) -> Callable[[str, int | None], bool]:
    """Reads a list as NCCL does: prefixes with optional `:PORT`, after an optional `^`, then `=`.

    `^` turns the list into those to leave out, and `=` makes its prefixes whole names.
    """
    excludes, text = text.startswith("^"), text.removeprefix("^")
    exact, text = text.startswith("="), text.removeprefix("=")
    entries = re.findall(r"(?:^|,)([^,:]+)(?::([0-9]*))?", text)

    def passes(name: str, port: int | None) -> bool:
        listed = not entries or any(
            (name == prefix if exact else name.startswith(prefix))
            and (not wanted or port in (None, int(wanted)))
            for prefix, wanted in entries
        )
        return listed != excludes

    return passes


def confine_nccl(environ: Mapping[str, str], addresses: Collection[str]) -> str | None:
    """An NCCL_IB_HCA for the RDMA ports that have these addresses, if NCCL is allowed any."""
    names = []
    for port in _rdma_ports(with_nccl_files(environ)):
        with suppress(OSError):
            if any(address in addresses for address in _gid_addresses(port, [])):
                names.append(f"{port.parents[1].name}:{port.name}")
    return f"={','.join(names)}" if names else None


def has_rdma_port() -> bool:
    return bool(_rdma_ports({}))


def lacks_ipv4_gids(environ: Mapping[str, str]) -> bool:
    """Whether NCCL is told to prefer IPv6, or finds no IPv4 GID on any port that it may use."""
    chooses = nccl_number(environ, "NCCL_IB_GID_INDEX", -1) < 0
    prefers_ipv6 = chooses and environ.get("NCCL_IB_ADDR_FAMILY") == "AF_INET6"
    return prefers_ipv6 or not _rdma_addresses(environ)


def _rdma_ports(environ: Mapping[str, str]) -> list[Path]:
    """The active ports that NCCL is allowed."""
    if nccl_number(environ, "NCCL_IB_DISABLE", 0):
        return []
    passes, ports = nccl_filter(environ.get("NCCL_IB_HCA", "")), []
    for port in sorted(RDMA_DEVICES.glob("*/ports/[0-9]*")):
        with suppress(OSError):
            is_active = (port / "state").read_text().split()[-1:] == ["ACTIVE"]
            if is_active and passes(port.parents[1].name, int(port.name)):
                ports.append(port)
    return ports


def _rdma_addresses(environ: Mapping[str, str]) -> list[str]:
    """The IPv4 address of each RoCE port that NCCL would use."""
    addresses, index = [], nccl_number(environ, "NCCL_IB_GID_INDEX", -1)
    for port in _rdma_ports(environ):
        with suppress(OSError, StopIteration):
            addresses.append(next(_gid_addresses(port, [index] if index >= 0 else [])))
    return addresses


def _gid_addresses(port: Path, indexes: list[int]) -> Iterator[str]:
    """InfiniBand's GIDs, link-local ones and empty entries hold no IPv4 address."""
    for index in indexes or sorted(int(gid.name) for gid in (port / "gids").iterdir()):
        with suppress(OSError, ValueError):
            if address := IPv6Address((port / f"gids/{index}").read_text().strip()).ipv4_mapped:
                yield str(address)


def _nccl_interfaces(environ: Mapping[str, str]) -> list[str]:
    if not (wanted := environ.get("NCCL_SOCKET_IFNAME")):
        return []
    passes = nccl_filter(wanted)
    names = [name for _, name in socket.if_nameindex() if passes(name, None)]
    # A list of exclusions rarely names the loopback, which still leads to no peer.
    return _addresses_of([name for name in names if name != "lo" or wanted[0] != "^"])


def _addresses_of(interfaces: list[str]) -> list[str]:
    addresses = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for interface in interfaces:
            with suppress(OSError, UnicodeError):
                request = struct.pack("256s", interface.strip().encode())
                addresses.append(socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, request)[20:24]))
    return addresses
