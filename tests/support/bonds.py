"""A bond's choice of port, as bond_ip_hash in Linux makes it under the policy layer3+4."""

import socket
import struct


def bond_member(headers, ports):
    (folded,) = struct.unpack("<I", struct.pack("!HH", headers.src_port, headers.dst_port))
    for address in headers.src_address, headers.dst_address:
        folded ^= int.from_bytes(socket.inet_aton(address), "little")
    folded ^= folded >> 16
    folded ^= folded >> 8
    return (folded >> 1) % ports
