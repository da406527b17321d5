"""Fabrics, routed jobs, moves and incidents as the compressed JSON that the history's rows hold."""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import astuple
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, TypeAdapter

from hocket.controller.status.history.entries import RoutedJob
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.lost_time import Pace
from hocket.diagnosis.stragglers import HostDelay
from hocket.formats.schema import validate
from hocket.routing.plan import Flow, Route, Slot
from hocket.topology.document import fabric_from_document, fabric_to_document
from hocket.topology.fabric import Fabric
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.job import Job, Steering


class Move(NamedTuple):
    """A flow's routes before and after a decision. `after` is empty if it lost its route."""

    src: str
    dst: str
    before: Route
    after: Route


class _Options(NamedTuple):
    weight: float | None
    steering: Steering
    can_pace: bool
    connections: int | None


class _Routed(BaseModel, ser_json_inf_nan="constants"):
    name: str
    hosts: tuple[str, ...]
    profile: dict[str, Any]
    options: _Options
    observed: tuple[tuple[str, str, float], ...]
    flows: list[tuple[str, str, Route]]
    slot: tuple[float, float] | None
    ideal_s: float | None
    note: str | None
    is_tuned: bool = False
    """Earlier releases routed a ring wherever a phase named no algorithm, and wrote no such key."""


_MOVES = TypeAdapter(list[Move])
_INCIDENT = TypeAdapter(Incident)


def pack_fabric(fabric: Fabric) -> bytes:
    return zlib.compress(json.dumps(fabric_to_document(fabric)).encode())


@lru_cache(maxsize=4)
def unpack_fabric(body: bytes) -> Fabric:
    return fabric_from_document(json.loads(zlib.decompress(body)))


def pack_routed(routed: RoutedJob) -> bytes:
    job, slot = routed.job, routed.slot
    spelled_out = {
        "profile": profile_to_document(job.profile),
        "options": {name: getattr(job, name) for name in _Options._fields},
        "flows": sorted((flow.src, flow.dst, route) for flow, route in routed.routes.items()),
        "slot": slot and astuple(slot),
        "is_tuned": True,
    }
    kept = _Routed.model_validate(vars(job) | routed._asdict() | spelled_out)
    return zlib.compress(kept.model_dump_json().encode())


def unpack_routed(body: bytes) -> RoutedJob:
    kept = _Routed.model_validate_json(zlib.decompress(body))
    if not kept.is_tuned and kept.profile.get("backend") == "nccl":
        kept.profile["nccl"] = {"NCCL_ALGO": "Ring"}
    profile = validate(ProfileEntry, kept.profile).profile(len(kept.hosts))
    job = Job(kept.name, kept.hosts, profile, observed=kept.observed, **kept.options._asdict())
    routes = {Flow(kept.name, src, dst): route for src, dst, route in kept.flows}
    return RoutedJob(job, routes, Slot(*kept.slot) if kept.slot else None, kept.ideal_s, kept.note)


def pack_moves(moves: list[Move]) -> bytes:
    return zlib.compress(_MOVES.dump_json(moves))


def unpack_moves(body: bytes) -> list[Move]:
    return _MOVES.validate_json(zlib.decompress(body))


def pack_incident(incident: Incident) -> bytes:
    return zlib.compress(_INCIDENT.dump_json(incident))


def unpack_incident(body: bytes) -> Incident:
    return _INCIDENT.validate_json(zlib.decompress(body))


def pack_hosts_part(pace: Pace) -> str | None:
    is_known = pace.compute_s is not None or pace.delays
    return json.dumps({"compute_s": pace.compute_s, "delays": pace.delays}) if is_known else None


def unpack_hosts_part(text: str | None) -> tuple[float | None, tuple[HostDelay, ...]]:
    """Version 1 kept only a list of the late ranks."""
    kept = json.loads(text or "[]")
    compute_s, delays = (
        (None, kept) if isinstance(kept, list) else (kept["compute_s"], kept["delays"])
    )
    return compute_s, tuple(HostDelay(*each) for each in delays)


def pack_channels(fabric: Fabric, routes: Mapping[Flow, Route]) -> bytes:
    """A bit for each channel, so that a link's jobs are found without reading their routes."""
    used = np.zeros(len(fabric.channels), np.bool_)
    used[[hop for route in routes.values() for path, _ in route for hop in path]] = True
    return zlib.compress(np.packbits(used, bitorder="little").tobytes())


def uses_any(packed: bytes, channels: Iterable[int]) -> bool:
    bits = zlib.decompress(packed)
    return any(bits[channel // 8] >> channel % 8 & 1 for channel in channels)
