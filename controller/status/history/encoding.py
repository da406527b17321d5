"""Fabrics, routed jobs and moves as the compressed JSON that the history's rows hold."""

import json
import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hocket.controller.status.history.entries import RoutedJob
from hocket.formats.schema import validate
from hocket.routing.plan import Flow, PathShare, Route, Slot
from hocket.topology.document import fabric_from_document, fabric_to_document
from hocket.topology.fabric import Fabric
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.job import Job


class Move(NamedTuple):
    """A flow's routes before and after a decision. `after` is empty if it lost its route."""

    src: str
    dst: str
    before: Route
    after: Route


def _pack(document: object) -> bytes:
    return zlib.compress(json.dumps(document, separators=(",", ":")).encode())


def _unpack(body: bytes) -> Any:
    return json.loads(zlib.decompress(body))


def pack_fabric(fabric: Fabric) -> bytes:
    return _pack(fabric_to_document(fabric))


@lru_cache(maxsize=4)
def unpack_fabric(body: bytes) -> Fabric:
    return fabric_from_document(_unpack(body))


def pack_routed(routed: RoutedJob) -> bytes:
    job, slot = routed.job, routed.slot
    return _pack(
        {
            "name": job.name,
            "hosts": job.hosts,
            "profile": profile_to_document(job.profile),
            "options": [job.weight, job.steering, job.can_pace, job.connections],
            "observed": job.observed,
            "flows": sorted([flow.src, flow.dst, route] for flow, route in routed.routes.items()),
            "slot": slot and [slot.period_s, slot.offset_s],
            "ideal_s": routed.ideal_s,
            "note": routed.note,
        }
    )


def unpack_routed(body: bytes) -> RoutedJob:
    kept = _unpack(body)
    name, hosts = kept["name"], tuple(kept["hosts"])
    profile = validate(ProfileEntry, kept["profile"]).profile(len(hosts))
    weight, steering, can_pace, connections = kept["options"]
    observed = tuple(map(tuple, kept["observed"]))
    job = Job(name, hosts, profile, weight, steering, can_pace, connections, observed)
    routes = {Flow(name, src, dst): _route(parts) for src, dst, parts in kept["flows"]}
    slot = Slot(*kept["slot"]) if kept["slot"] else None
    return RoutedJob(job, routes, slot, kept["ideal_s"], kept["note"])


def _route(parts: Iterable[tuple[list[int], float]]) -> Route:
    return tuple(PathShare(tuple(path), share) for path, share in parts)


def pack_moves(moves: list[Move]) -> bytes:
    return _pack(moves)


def unpack_moves(body: bytes) -> list[Move]:
    return [Move(src, dst, _route(old), _route(new)) for src, dst, old, new in _unpack(body)]


def pack_channels(fabric: Fabric, routes: Mapping[Flow, Route]) -> bytes:
    """A bit for each channel, so that a link's jobs are found without reading their routes."""
    used = np.zeros(len(fabric.channels), np.bool_)
    used[[hop for route in routes.values() for path, _ in route for hop in path]] = True
    return zlib.compress(np.packbits(used, bitorder="little").tobytes())


def uses_any(packed: bytes, channels: Iterable[int]) -> bool:
    bits = zlib.decompress(packed)
    return any(bits[channel // 8] >> channel % 8 & 1 for channel in channels)
