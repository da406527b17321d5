"""What agents say of ranks that have stopped or failed, checked and turned into evidence."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal

from hocket.controller.api.reports import MAX_NOTE_LENGTH, MAX_SECONDS, checked_group
from hocket.diagnosis.crashes import Exit
from hocket.diagnosis.positions import Call, Group, Position
from hocket.diagnosis.standstills import Standstill
from hocket.formats.errors import InputError
from hocket.proto.v1 import agent_pb2 as pb

MAX_CALLS = MAX_GROUPS = 256
MAX_FRAMES = 64

_FREEZES: dict[int, Literal["stopped", "unresponsive"]] = {
    pb.Standstill.FREEZE_STOPPED: "stopped",
    pb.Standstill.FREEZE_UNRESPONSIVE: "unresponsive",
}


def standstill_from(message: pb.Standstill, ranks: int, now: float) -> Standstill | None:
    """None for a rank that has gone on."""
    if not message.seconds:
        return None
    if len(message.calls) > MAX_CALLS or len(message.groups) > MAX_GROUPS:
        raise InputError(f"a standstill may have {MAX_CALLS} calls and {MAX_GROUPS} groups")
    if max(chain(message.ras_unresponsive, message.ras_behind), default=0) >= ranks:
        raise InputError(f"a standstill names a rank outside the job's, 0 to {ranks - 1}")
    groups = [_group(_text(each.name), checked_group(each.ranks, ranks)) for each in message.groups]
    pending, finished = list[Call](), list[Call]()
    for call in message.calls:
        if call.group_index >= len(groups) or call.peer >= ranks:
            raise InputError("a standstill's call has no such group or peer")
        peer = call.peer if call.HasField("peer") else None
        payload = f"{call.size_bytes:,} bytes" if call.HasField("size_bytes") else ""
        key, _ = groups[call.group_index]
        read = Call(key, call.sequence, _text(call.name), peer, payload, call.is_started)
        (finished if call.is_finished else pending).append(read)
    entered = {key: each.entered for (key, _), each in zip(groups, message.groups, strict=True)}
    return Standstill(
        now - _seconds(message.seconds),
        Position(tuple(pending), tuple(finished), entered, stack=_stack(message.stack)),
        dict(groups),
        _FREEZES.get(message.freeze, ""),
        message.is_busy,
        message.on_device,
        message.is_vague,
        tuple(message.ras_unresponsive),
        tuple(message.ras_behind),
    )


def exit_from(said: pb.RankMessage, now: float) -> Exit | None:
    """None for a relay's stand-in that gives way to the rank itself."""
    failure, vanished = said.failure, said.departure == pb.DEPARTURE_LOST
    if vanished and not said.HasField("failure"):
        return None
    at = now - _seconds(failure.seconds_ago)
    return Exit(at, _text(failure.error), vanished, failure.signal, _stack(failure.stack))


@lru_cache(maxsize=4096)
def _group(name: str, runs: tuple[range, ...]) -> tuple[str, Group]:
    """A key and the group. Groups of one split can share a name, so the key has the members too."""
    members = tuple(dict.fromkeys(chain(*runs)))
    title = "the default group" if name == "0" else f"group {name}" if name else "its group"
    digest = hashlib.sha256(repr(runs).encode()).hexdigest()[:16]
    return f"{name} {digest}", Group(title, members)


def _seconds(seconds: float) -> float:
    if not 0 <= seconds <= MAX_SECONDS:
        raise InputError(f"a time must be from 0 to {MAX_SECONDS:g} seconds, not {seconds}")
    return seconds


def _stack(frames: Sequence[str]) -> tuple[str, ...]:
    if len(frames) > MAX_FRAMES:
        raise InputError(f"a stack may have {MAX_FRAMES} frames at most")
    return tuple(map(_text, frames))


def _text(text: str) -> str:
    if len(text) > MAX_NOTE_LENGTH or not text.isprintable():
        raise InputError(f"a name or a frame must be printable, in {MAX_NOTE_LENGTH:,} characters")
    return text
