"""A NIC's state and counters, as Linux shows them to any user."""

import socket
import struct
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address
from pathlib import Path

from hocket.agent.node.pcie import link_bps
from hocket.agent.node.sysfs import read_number, read_text
from hocket.proto.echoes import LOADS
from hocket.proto.v1.node_pb2 import NicState

INTERFACES = Path("/sys/class/net")

_LOADS = struct.Struct("<" + "".join(LOADS.values()))
# Reading an RDMA counter asks the NIC's firmware, so events are read less often than loads.
_EVENTS_EVERY_S = 5.0
_RDMA_BYTES_A_WORD = 4
_RDMA_PORT = "device/infiniband/*/ports/1"
_EVENTS = {
    "errors": ("statistics/rx_crc_errors", "statistics/rx_frame_errors"),
    "discards": ("statistics/rx_missed_errors", f"{_RDMA_PORT}/hw_counters/out_of_buffer"),
    "ecn_marks": (f"{_RDMA_PORT}/hw_counters/np_ecn_marked_roce_packets",),
    "retransmits": (
        f"{_RDMA_PORT}/hw_counters/packet_seq_err",
        f"{_RDMA_PORT}/hw_counters/local_ack_timeout_err",
    ),
}


class _Rate:
    """How fast the sum of some counters grows. It is None at first, or if there are none."""

    def __init__(self, folders: Sequence[Path], weights: dict[str, int]) -> None:
        self._files = [
            (file, weight)
            for folder in folders
            for pattern, weight in weights.items()
            for file in folder.glob(pattern)
        ]
        self._last: tuple[float, float] | None = None

    def read(self, now: float) -> float | None:
        total = sum((read_number(file) or 0) * weight for file, weight in self._files)
        last, self._last = self._last, (now, total)
        if not (self._files and last and now > last[0]):
            return None
        return max(0.0, total - last[1]) / (now - last[0])


class Nic:
    """One address of the fabric, with the interfaces that have it."""

    def __init__(self, address: str, interfaces: Sequence[str]) -> None:
        self.address, self.problem = address, ""
        self.index = socket.if_nametoindex(interfaces[0]) if len(interfaces) == 1 else None
        self._name = interfaces[0]
        ports = [port for name in interfaces for port in _physical(INTERFACES / name)]
        self.device = ports[0] / "device"
        self._is_one_port = len(ports) == 1
        self._port = ports[0]
        # RDMA passes the kernel by, so its bytes have counters of their own.
        self._bytes = [
            _Rate(
                ports,
                {f"statistics/{kernel}": 1, f"{_RDMA_PORT}/counters/{rdma}": _RDMA_BYTES_A_WORD},
            )
            for kernel, rdma in (("tx_bytes", "port_xmit_data"), ("rx_bytes", "port_rcv_data"))
        ]
        self._events = {
            name: _Rate(ports, dict.fromkeys(files, 1)) for name, files in _EVENTS.items()
        }
        self._slow_part, self._slow_part_due = NicState(), 0.0
        self.gpus: Sequence[int] = ()

    def take_loads(self, now: float) -> bytes:
        rates_bps = (8 * (rate.read(now) or 0.0) for rate in self._bytes)
        return _LOADS.pack(int(IPv4Address(self.address)), *rates_bps)

    def state(self, now: float) -> NicState:
        """A port's own state is given only for a NIC with one, since the cable is then known."""
        if now >= self._slow_part_due:
            self._slow_part_due = now + _EVENTS_EVERY_S
            self._slow_part = self._read_slow_part(now)
        state = NicState(
            address=self.address, interface=self._name, problem=self.problem, gpus=self.gpus
        )
        state.MergeFrom(self._slow_part)
        if self._is_one_port and (operstate := read_text(self._port / "operstate")):
            state.is_up = operstate in ("up", "unknown")
            if (changes := read_number(self._port / "carrier_changes")) is not None:
                state.carrier_changes = changes
        return state

    def _read_slow_part(self, now: float) -> NicState:
        part = NicState()
        for name, rate in self._events.items() if self._is_one_port else ():
            if (value := rate.read(now)) is not None:
                setattr(part, name, value)
        # A virtual interface makes its speed up.
        if self._is_one_port and self.device.exists():
            if (megabits := read_number(self._port / "speed") or 0) > 0:
                part.speed_bps = megabits * 1e6
            if pcie_bps := link_bps(self.device):
                part.pcie_bps = pcie_bps
        return part


def _physical(interface: Path) -> Iterable[Path]:
    """The ports below a bond or a VLAN, or else the interface itself."""
    below = [port for lower in sorted(interface.glob("lower_*")) for port in _physical(lower)]
    return below or [interface]
