"""Profiles as API messages. Incoming ones pass the same checks as a scenario file."""

from typing import Any, get_args

from hocket.formats.errors import FieldError
from hocket.formats.schema import validate
from hocket.proto.v1 import profile_pb2 as pb
from hocket.traffic.document import ProfileEntry
from hocket.traffic.profile import (
    Algorithm,
    Backend,
    Block,
    Checkpoint,
    Collective,
    CollectiveKind,
    Compute,
    Exchange,
    Join,
    Phase,
    Profile,
)

KINDS = {
    pb.CollectiveKind.Value(f"COLLECTIVE_KIND_{kind.upper()}"): kind
    for kind in get_args(CollectiveKind)
}
BACKENDS = {pb.Backend.Value(f"BACKEND_{name.upper()}"): name for name in get_args(Backend)}
_ALGORITHMS = {
    pb.Algorithm.Value(f"ALGORITHM_{name.upper()}"): name for name in get_args(Algorithm)
}


def profile_from(message: pb.Profile, ranks: int) -> Profile:
    if not message.phases:
        raise FieldError(("phases",), "a profile needs at least one phase")
    return validate(ProfileEntry, profile_document(message)).profile(ranks)


def profile_document(message: pb.Profile) -> dict[str, Any]:
    """The message as a scenario file would spell it."""
    return {
        "phases": [_phase_document(phase) for phase in message.phases],
        "backend": BACKENDS.get(message.backend, message.backend or None),
        "jitter": message.jitter if message.HasField("jitter") else None,
        "pxn": not message.pxn_disabled,
        "host_timed": message.host_timed,
        "nccl": dict(message.nccl),
    }


def _phase_document(phase: pb.Phase) -> dict[str, Any]:
    wait = {"wait": not phase.background}
    match phase.WhichOneof("kind"):
        case "compute_seconds":
            return {"compute": phase.compute_seconds}
        case "collective":
            return _collective_document(phase.collective) | wait
        case "exchange":
            flows = [(f.src_rank, f.dst_rank, f.size_bytes) for f in phase.exchange.flows]
            return {"flows": flows, **wait}
        case "checkpoint":
            storage = list(phase.checkpoint.storage)
            return {"checkpoint": phase.checkpoint.size_bytes, "storage": storage, **wait}
        case "join":
            return {"join": True}
        case "block":
            return {
                "phases": [_phase_document(each) for each in phase.block.phases],
                "repeat": phase.block.repeat or 1,
                "every": phase.block.every or 1,
            }
    return {}


def _collective_document(collective: pb.Collective) -> dict[str, Any]:
    nics = [[(hop.src_nic, hop.dst_nic) for hop in group.nics] for group in collective.groups]
    return {
        "collective": KINDS.get(collective.kind, "unspecified"),
        "size": collective.size_bytes,
        "groups": [list(group.ranks) for group in collective.groups],
        "nics": nics if any(nics) else None,
        "min_time": collective.min_seconds,
        "algorithm": _ALGORITHMS.get(collective.algorithm, collective.algorithm or None),
        "call_size": collective.call_bytes or None,
    }


def profile_message(profile: Profile) -> pb.Profile:
    return pb.Profile(
        phases=map(_phase_message, profile.phases),
        backend=profile.backend and f"BACKEND_{profile.backend.upper()}",
        jitter=profile.jitter,
        pxn_disabled=not profile.pxn,
        host_timed=profile.host_timed,
        nccl=dict(profile.nccl.items),
    )


def _phase_message(phase: Phase) -> pb.Phase:
    match phase:
        case Compute():
            return pb.Phase(compute_seconds=phase.seconds)
        case Collective():
            return pb.Phase(collective=_collective_message(phase), background=not phase.wait)
        case Exchange():
            flows = [
                pb.Exchange.Flow(src_rank=src, dst_rank=dst, size_bytes=size_bytes)
                for src, dst, size_bytes in phase.flows
            ]
            return pb.Phase(exchange=pb.Exchange(flows=flows), background=not phase.wait)
        case Checkpoint():
            checkpoint = pb.Checkpoint(size_bytes=phase.size_bytes, storage=phase.storage)
            return pb.Phase(checkpoint=checkpoint, background=not phase.wait)
        case Join():
            return pb.Phase(join=pb.Join())
        case Block():
            inner = map(_phase_message, phase.phases)
            return pb.Phase(block=pb.Block(phases=inner, repeat=phase.repeat, every=phase.every))


def _collective_message(phase: Collective) -> pb.Collective:
    groups = phase.groups or ([range(len(ring)) for ring in phase.nics or ()])
    return pb.Collective(
        kind=f"COLLECTIVE_KIND_{phase.kind.upper()}",
        size_bytes=phase.size_bytes,
        groups=[
            pb.Group(ranks=group, nics=[pb.Group.Hop(src_nic=a, dst_nic=b) for a, b in ring])
            for group, ring in zip(groups, phase.nics or [()] * len(groups), strict=True)
        ],
        min_seconds=phase.min_seconds,
        algorithm=phase.algorithm and f"ALGORITHM_{phase.algorithm.upper()}",
        call_bytes=phase.call_bytes,
    )
