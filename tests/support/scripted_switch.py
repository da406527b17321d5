"""The switch's end of an OpenFlow connection, for the misbehaviour that Open vSwitch won't show."""

import socket
import struct
import threading
from collections import Counter
from contextlib import suppress

from hocket.controller.forwarding.openflow import codec

HELLO, ECHO, ECHO_REPLY, FEATURES, FLOW_MOD, GROUP_MOD, MULTIPART, BARRIER = (
    0,
    2,
    3,
    5,
    14,
    15,
    18,
    20,
)
PACKET_OUT = 13
FLOW_DUMP, PORT_DUMP = 1, 13
ERROR, GROUP_MOD_FAILED, OUT_OF_BUCKETS, WATCH_UNSUPPORTED = 1, 6, 4, 6
SELECT, DELETE, ANY_PORT = 1, 2, 2**32 - 1


def frame(kind, body=b"", xid=0):
    return struct.pack("!BBHI", 4, kind, 8 + len(body), xid) + body


def page(kind, body, xid, more=False):
    return frame(MULTIPART + 1, struct.pack("!HH4x", kind, more) + body, xid)


def dump_entry(key, target, cookie=codec.COOKIE):
    """A rule as a switch lists it: a flow mod's match and instructions, after other fields."""
    body = codec.add_rule(key, target)[48:]
    return struct.pack("!H10xH10xQ16x", 48 + len(body), key.priority, cookie) + body


class ScriptedSwitch:
    """Has live ports and an empty table. `dumps` maps a kind of dump to a function of the xid."""

    def __init__(self, address, dpid, dumps=(), most_buckets=None, watches=True):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        self.dpid, self.dumps = dpid, dict(dumps)
        self.most_buckets, self.watches = most_buckets, watches
        self.groups = {}
        """The port that each bucket of each group watches."""
        self.received = []
        self.frames_sent = Counter()
        """How many frames it was told to send, by port."""
        self.deaf = False
        self.closed = threading.Event()
        threading.Thread(target=self._answer, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    @property
    def writes(self):
        return sum(kind in (FLOW_MOD, GROUP_MOD) for kind in self.received)

    def _answer(self):
        with suppress(OSError, struct.error), self.socket.makefile("rb") as stream:
            self.socket.sendall(frame(HELLO))
            while True:
                _, kind, length, xid = struct.unpack("!BBHI", stream.read(8))
                body = stream.read(length - 8)
                self.received.append(kind)
                if not self.deaf:
                    self.socket.sendall(self._reply(kind, body, xid))
        self.closed.set()

    def _change_group(self, body):
        """Returns the code of its refusal, if any."""
        command, kind, number = struct.unpack_from("!HBxI", body)
        watched = [int.from_bytes(bucket[4:8], "big") for bucket in codec.pieces(body, 8, 0, 16)]
        if self.most_buckets and len(watched) > self.most_buckets:
            return OUT_OF_BUCKETS
        if kind == SELECT and not self.watches and set(watched) != {ANY_PORT}:
            return WATCH_UNSUPPORTED
        self.groups[number] = watched
        if command == DELETE:
            del self.groups[number]
        return None

    def _reply(self, kind, body, xid):
        if kind == FEATURES:
            return frame(kind + 1, struct.pack("!Q16x", self.dpid), xid)
        if kind in (ECHO, BARRIER):
            return frame(kind + 1, body, xid)
        if kind == GROUP_MOD and (code := self._change_group(body)):
            return frame(ERROR, struct.pack("!HH", GROUP_MOD_FAILED, code), xid)
        if kind == PACKET_OUT:
            self.frames_sent[int.from_bytes(body[20:24], "big")] += 1
        if kind != MULTIPART:
            return b""
        (dump,) = struct.unpack_from("!H", body)
        if dump in self.dumps:
            return self.dumps[dump](xid)
        ports = b"".join(struct.pack("!I32xI24x", port, 4) for port in range(1, 9))
        return page(dump, ports if dump == PORT_DUMP else b"", xid)
