"""LLDP frames that show where each cable really leads."""

import secrets
from functools import cache

from os_ken.lib.packet import lldp

from hocket.controller.forwarding.openflow.codec import ethernet_frame
from hocket.controller.forwarding.openflow.rules import LLDP
from hocket.topology.fabric import Fabric

SOURCE_MAC = "02:00:00:00:00:01"
_TIME_TO_LIVE_S = 30
_DPID, _PORT, _WORD = b"D" * 16, b"P" * 10, b"W" * 16


class CablingProbes:
    """Each frame holds a random word, so a host cannot forge one to take a link out of use."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._frames: dict[str, dict[int, bytes]] = {}
        self._senders: dict[bytes, int] = {}

    def frames_of(self, switch: str) -> dict[int, bytes]:
        """A frame for each port that should lead to another switch."""
        if switch not in self._frames:
            frames = self._frames[switch] = {}
            for out in self._fabric.outgoing[switch]:
                channel = self._fabric.channels[out]
                if channel.dst in self._fabric.switches:
                    frame = lldp_frame(self._fabric.switches[switch].dpid, channel.src_port)
                    frames[channel.src_port] = frame
                    self._senders[frame] = out
        return self._frames[switch]

    def sender_of(self, frame: bytes) -> int | None:
        """The channel that a frame was sent into; None for one that is not ours."""
        return self._senders.get(frame[: frame_bytes()])


def frame_bytes() -> int:
    """The length of our frames, after which a switch may have added padding."""
    return len(_template())


def lldp_frame(dpid: int, port: int) -> bytes:
    fields = {_DPID: b"%016x" % dpid, _PORT: b"%010d" % port, _WORD: secrets.token_hex(8).encode()}
    frame = _template()
    for blank, value in fields.items():
        frame = frame.replace(blank, value)
    return frame


@cache
def _template() -> bytes:
    """A large fabric has tens of thousands of frames, which os-ken would take seconds to build."""
    fields = [
        lldp.ChassisID(subtype=lldp.ChassisID.SUB_LOCALLY_ASSIGNED, chassis_id=_DPID),
        lldp.PortID(subtype=lldp.PortID.SUB_LOCALLY_ASSIGNED, port_id=_PORT),
        lldp.TTL(ttl=_TIME_TO_LIVE_S),
        lldp.SystemDescription(system_description=b"hocket " + _WORD),
        lldp.End(),
    ]
    return ethernet_frame(lldp.LLDP_MAC_NEAREST_BRIDGE, SOURCE_MAC, LLDP, lldp.lldp(fields))
