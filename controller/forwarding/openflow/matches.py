"""A rule's match on the wire. Each distinct field goes through os-ken once, and is then reused."""

import struct
from collections.abc import Iterator
from functools import lru_cache

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.forwarding.openflow.rules import Match, MatchValue

_HEADER = struct.Struct("!HH")
_FIELD_HEADER_BYTES = 4
_CACHED_FIELDS = 1 << 16


class MalformedError(ConnectionError):
    """The peer sent something that is not OpenFlow 1.3."""


def encode_match(match: Match) -> bytes:
    # In the order of their numbers, each field comes after those that it depends on.
    fields = b"".join(sorted(map(_encode_field, match)))
    length = _HEADER.size + len(fields)
    return _HEADER.pack(ofp.OFPMT_OXM, length) + fields + bytes(-length % 8)


def decode_match(data: bytes, start: int = 0) -> tuple[Match, int]:
    """Return the match at `start`, and where it ends."""
    length = int.from_bytes(data[start + 2 : start + 4], "big")
    if length < _HEADER.size or start + length > len(data):
        raise MalformedError("a malformed match")
    fields = dict(map(_decode_field, _fields(data[start + _HEADER.size : start + length])))
    return tuple(sorted(fields.items())), start + length + -length % 8


def _fields(data: bytes) -> Iterator[bytes]:
    start = 0
    while start + _FIELD_HEADER_BYTES <= len(data):
        end = start + _FIELD_HEADER_BYTES + data[start + _FIELD_HEADER_BYTES - 1]
        yield data[start:end]
        start = end


@lru_cache(_CACHED_FIELDS)
def _encode_field(field: tuple[str, MatchValue]) -> bytes:
    encoded = bytearray()
    ofp.oxm_serialize(*ofp.oxm_from_user(*field), encoded, 0)
    return bytes(encoded)


@lru_cache(_CACHED_FIELDS)
def _decode_field(encoded: bytes) -> tuple[str, MatchValue]:
    try:
        number, value, mask, _ = ofp.oxm_parse(encoded, 0)
        name, decoded = ofp.oxm_to_user(number, value, mask)
    except Exception as error:
        raise MalformedError("a malformed match") from error
    return name, decoded
