"""One OpenFlow connection: framing, keep-alive, and matching replies to requests."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.forwarding.openflow.certificates import named_datapath_ids
from hocket.controller.forwarding.openflow.codec import HEADER, REQUEST_XIDS, describe_error
from hocket.controller.forwarding.openflow.matches import MalformedError

ANSWER_TIMEOUT_S = 10.0
IDLE_PROBE_S = 3.0
MAX_DUMP_BYTES = 64_000_000
MAX_UNSENT_BYTES = 16_000_000
_BATCH = 1000
_MOST_ERRORS = 1_000_000


def _bare(kind: int) -> bytes:
    return HEADER.pack(ofp.OFP_VERSION, kind, HEADER.size, 0)


BARRIER = _bare(ofp.OFPT_BARRIER_REQUEST)
_ECHO = _bare(ofp.OFPT_ECHO_REQUEST)
_EVENTS = (ofp.OFPT_PORT_STATUS, ofp.OFPT_PACKET_IN, ofp.OFPT_FLOW_REMOVED)


class RefusedError(ConnectionError):
    """The switch answered a request with an error."""


@dataclass
class _Reply:
    complete: asyncio.Future[None]
    pages: list[bytes] = field(default_factory=list)
    size: int = 0


class Connection:
    """Every failure is a ConnectionError."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, leads: Callable[[], bool]
    ) -> None:
        host, port, *_ = writer.get_extra_info("peername") or ("unknown", 0)
        self.peer = f"{host}:{port}"
        self.certified_ids = named_datapath_ids(writer.get_extra_info("peercert"))
        """The datapath ids that the peer's certificate names, if any."""
        self.closed = asyncio.Event()
        self.on_event: Callable[[bytes], None] = lambda frame: None
        self._reader, self._writer = reader, writer
        self._leads = leads
        self._xid = 0
        self._replies: dict[int, _Reply] = {}
        self._errors: dict[int, str] | None = None
        self._heard_at = time.monotonic()

    async def receive_forever(self) -> None:
        self.send(_bare(ofp.OFPT_HELLO))
        try:
            version, kind, _ = await self._read_frame()
            if kind != ofp.OFPT_HELLO or version < ofp.OFP_VERSION:
                raise MalformedError("no OpenFlow 1.3 hello")
            while True:
                version, kind, frame = await self._read_frame()
                if version != ofp.OFP_VERSION:
                    raise MalformedError(f"a message of OpenFlow version {version:#x}")
                self._dispatch(kind, frame)
        except (asyncio.IncompleteReadError, OSError) as error:
            raise ConnectionError(str(error) if isinstance(error, OSError) else "closed") from None
        finally:
            self.close()

    async def keep_alive_forever(self) -> None:
        while True:
            await asyncio.sleep(IDLE_PROBE_S)
            if time.monotonic() - self._heard_at >= IDLE_PROBE_S:
                await self.request(_ECHO)

    async def is_alive(self, timeout_s: float) -> bool:
        """Closes the connection where it is not."""
        try:
            await self.request(_ECHO, timeout_s)
        except ConnectionError:
            return False
        return True

    async def datapath_id(self) -> int:
        (reply, *_) = await self.request(_bare(ofp.OFPT_FEATURES_REQUEST))
        if reply[1] != ofp.OFPT_FEATURES_REPLY or len(reply) < ofp.OFP_SWITCH_FEATURES_SIZE:
            raise MalformedError("a malformed features reply")
        return int.from_bytes(reply[8:16], "big")

    def close(self) -> None:
        self.closed.set()
        self._writer.transport.abort()
        for reply in self._replies.values():
            if not reply.complete.done():
                reply.complete.set_result(None)

    def send(self, *frames: bytes) -> None:
        self._write(b"".join(frames))

    async def request(
        self, frame: bytes, timeout_s: float = ANSWER_TIMEOUT_S, after: Sequence[bytes] = ()
    ) -> list[bytes]:
        """Send `after` and then a request, and return all pages of the reply, or raise."""
        self._xid = xid = self._xid % REQUEST_XIDS[-1] + 1
        self.send(*after, frame[:4], xid.to_bytes(4, "big"), frame[HEADER.size :])
        loop = asyncio.get_running_loop()
        reply = self._replies[xid] = _Reply(loop.create_future())
        timer = loop.call_later(timeout_s, self._give_up, reply, timeout_s)
        try:
            await reply.complete
        finally:
            timer.cancel()
            del self._replies[xid]
        if self.closed.is_set():
            raise ConnectionError("closed")
        if reply.pages[-1][1] == ofp.OFPT_ERROR:
            raise RefusedError(describe_error(reply.pages[-1]))
        return reply.pages

    async def apply(self, changes: Sequence[bytes]) -> dict[int, str]:
        """Return the switch's errors by transaction id. A barrier alone does not mean success.

        Only one call may be under way at a time.
        """
        errors = self._errors = {}
        try:
            for start in range(0, len(changes), _BATCH):
                await self.request(BARRIER, after=changes[start : start + _BATCH])
        finally:
            self._errors = None
        return errors

    def _give_up(self, reply: _Reply, timeout_s: float) -> None:
        if not reply.complete.done():
            reply.complete.set_exception(ConnectionError(f"no answer in {timeout_s:g} s"))
            self.close()

    def _write(self, data: bytes) -> None:
        # Roles alone do not stop a leader that wakes up: a restarted switch has forgotten them.
        if not self._leads() or self._writer.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            self.close()
        if self.closed.is_set():
            raise ConnectionError("closed")
        self._writer.write(data)

    async def _read_frame(self) -> tuple[int, int, bytes]:
        header = await self._reader.readexactly(HEADER.size)
        version, kind, length, _ = HEADER.unpack(header)
        if length < HEADER.size:
            raise MalformedError(f"a message of length {length}")
        frame = header + await self._reader.readexactly(length - HEADER.size)
        self._heard_at = time.monotonic()
        return version, kind, frame

    def _dispatch(self, kind: int, frame: bytes) -> None:
        xid = int.from_bytes(frame[4:8], "big")
        if kind == ofp.OFPT_ECHO_REQUEST:
            self._write(bytes((ofp.OFP_VERSION, ofp.OFPT_ECHO_REPLY)) + frame[2:])
        elif kind in _EVENTS:
            self.on_event(frame)
        elif kind == ofp.OFPT_ERROR and xid > REQUEST_XIDS[-1] and self._errors is not None:
            self._errors[xid] = describe_error(frame)
            if len(self._errors) > _MOST_ERRORS:
                raise MalformedError("errors for changes that were never sent")
        elif (reply := self._replies.get(xid)) and not reply.complete.done():
            reply.pages.append(frame)
            reply.size += len(frame)
            if reply.size > MAX_DUMP_BYTES:
                raise MalformedError(f"a reply of more than {MAX_DUMP_BYTES:,} bytes")
            flags = int.from_bytes(frame[10:12], "big")
            if kind != ofp.OFPT_MULTIPART_REPLY or not flags & ofp.OFPMPF_REPLY_MORE:
                reply.complete.set_result(None)
