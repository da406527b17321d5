"""Scripted OpenFlow switches by the thousand, which keep their rules but carry no traffic.

They all run on one event loop, and read no more of a message than they must.
"""

import asyncio
import struct

HEADER = struct.Struct("!BBHI")
HELLO, ECHO, FEATURES, PORT_STATUS, FLOW_MOD, GROUP_MOD, DUMP, BARRIER = 0, 2, 5, 12, 14, 15, 18, 20
FLOW_DUMP, PORT_COUNTERS, GROUP_DUMP, PORT_DUMP = 1, 4, 7, 13
LINK_DOWN, LIVE = 1, 4
PAGE_BYTES = 60_000
PAIR_PRIORITY = (1000).to_bytes(2, "big")


def frame(kind, body=b"", xid=0):
    return HEADER.pack(4, kind, HEADER.size + len(body), xid) + body


PACKET_OUT = 13


def port_entry(port, state):
    return struct.pack("!I32xI24x", port, state)


class ScriptedFabric:
    def __init__(self, fabric):
        self.fabric = fabric
        self.switches = {name: _Switch(self, name) for name in fabric.switches}
        self.on_rules = lambda switch, keys: None
        """Called with the priorities and matches of the rules that a switch has just been sent."""

    async def connect(self, address):
        host, port = address.split(":")
        for switch in self.switches.values():
            await asyncio.get_running_loop().create_connection(lambda s=switch: s, host, int(port))

    def set_link(self, link, up):
        """Have both ends report it, as switches do."""
        cable = self.fabric.links[link]
        for name, port in ((cable.a, cable.a_port), (cable.b, cable.b_port)):
            status = struct.pack("!B7x", 2) + port_entry(port, LIVE if up else LINK_DOWN)
            self.switches[name].transport.write(frame(PORT_STATUS, status))

    @property
    def rules(self):
        return sum(len(switch.rules) for switch in self.switches.values())


class _Switch(asyncio.Protocol):
    def __init__(self, owner, name):
        self.owner, self.name, fabric = owner, name, owner.fabric
        self.dpid = fabric.switches[name].dpid
        self.ports = [fabric.channels[out].src_port for out in fabric.outgoing[name]]
        self.rules, self.groups, self.unread = {}, {}, b""
        self.probes_sent = dict.fromkeys(self.ports, 0)

    def connection_made(self, transport):
        self.transport = transport
        transport.write(frame(HELLO))

    def data_received(self, data):
        data, start, replies, written = self.unread + data, 0, [], []
        while start + HEADER.size <= len(data):
            _, kind, length, xid = HEADER.unpack_from(data, start)
            if start + length > len(data):
                break
            body, start = data[start + HEADER.size : start + length], start + length
            if kind == FLOW_MOD:
                key = body[22:24] + body[40 : 40 + body[43]]
                written.append(key)
                if body[17]:
                    self.rules.pop(key, None)
                else:
                    self.rules[key] = body
            else:
                replies.append(self._reply(kind, body, xid))
        self.unread = data[start:]
        self.transport.write(b"".join(replies))
        if written:
            self.owner.on_rules(self.name, written)

    def pins_by(self, port, addresses):
        """The rules for a pair of hosts that prefer this port, towards any of these addresses."""
        return [
            key
            for key, body in self.rules.items()
            if key[:2] == PAIR_PRIORITY
            and key[-4:] in addresses
            and int.from_bytes(self.groups.get(body[-4:], b"")[12:16], "big") == port
        ]

    def _reply(self, kind, body, xid):
        if kind == GROUP_MOD:
            self.groups[body[4:8]] = b"" if body[1] else struct.pack("!H", len(body)) + body[2:]
        if kind == PACKET_OUT:
            self.probes_sent[int.from_bytes(body[20:24], "big")] += 1
        if kind == FEATURES:
            return frame(kind + 1, struct.pack("!Q16x", self.dpid), xid)
        if kind in (ECHO, BARRIER):
            return frame(kind + 1, body, xid)
        if kind != DUMP:
            return b""
        pages = [bytearray()]
        for entry in self._entries(body[1]):
            if len(pages[-1]) + len(entry) > PAGE_BYTES:
                pages.append(bytearray())
            pages[-1] += entry
        headers = (struct.pack("!HH4x", body[1], page is not pages[-1]) for page in pages)
        return b"".join(frame(DUMP + 1, h + p, xid) for h, p in zip(headers, pages, strict=True))

    def _entries(self, dump):
        if dump == FLOW_DUMP:
            return [
                struct.pack("!H10x2s10x8s16x", len(body) + 8, body[22:24], body[:8]) + body[40:]
                for body in self.rules.values()
            ]
        if dump == PORT_DUMP:
            return [port_entry(port, LIVE) for port in self.ports]
        if dump == PORT_COUNTERS:
            return [struct.pack("!I28xQ72x", *counted) for counted in self.probes_sent.items()]
        return self.groups.values() if dump == GROUP_DUMP else ()
