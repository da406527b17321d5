"""What a call of one of PyTorch's `c10d` operators sends."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hocket.agent.rank.steps import SCALED_REDUCE_SCATTER, Group, Operation, runs_of
from hocket.agent.rank.trail import Track

# For each operator: the traffic that it makes, and the argument that holds the whole buffer.
OPERATORS = {
    "allreduce_": ("all_reduce", "tensors"),
    "allreduce_coalesced_": ("all_reduce", "tensors"),
    "allgather_": ("all_gather", "output_tensors"),
    "_allgather_base_": ("all_gather", "output_tensor"),
    "allgather_coalesced_": ("all_gather", "output_lists"),
    "allgather_into_tensor_coalesced_": ("all_gather", "outputs"),
    "reduce_scatter_": ("reduce_scatter", "input_tensors"),
    "_reduce_scatter_base_": ("reduce_scatter", "input_tensor"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", "inputs"),
    "alltoall_": ("all_to_all", "input_tensors"),
    "alltoall_base_": ("all_to_all", "input"),
    "broadcast_": ("broadcast", "tensors"),
    "reduce_": ("reduce", "tensors"),
    "gather_": ("gather", "input_tensors"),
    "scatter_": ("scatter", "output_tensors"),
    "send": ("send", "tensors"),
    "recv_": ("receive", "tensors"),
    "recv_any_source_": ("receive", "tensors"),
    "barrier": ("barrier", "tensor"),
    "monitored_barrier_": ("barrier", "tensor"),
}
TRANSFERS = frozenset({"send", "receive"})
EQUAL_SIZES = frozenset({"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"})
"""In these, every member passes as many bytes."""

_AVG, _PREMUL_SUM = 1, 8


class Call(NamedTuple):
    """A call's operations run at once, and each moves `size_bytes`."""

    operations: tuple[Operation, ...]
    size_bytes: int
    backend: str | None
    blocks: bool
    on_gpu: bool


@dataclass(frozen=True)
class Membership:
    """A process group, as one of its ranks sees it. Ranks are the job's, not the group's."""

    rank: int
    members: Group
    backends: Mapping[str, str]
    """The backend for each type of device, where it is one that Hocket models."""
    track: Track

    def starting_at(self, index: int) -> Group:
        """The members, rotated so that this one comes first."""
        before: list[range] = []
        after: list[range] = []
        for run in self.members:
            cut = max(index, 0)
            before.append(run[:cut])
            after.append(run[cut:])
            index -= len(run)
        return tuple(filter(None, after + before))


def describe(
    name: str, arguments: Mapping[str, Any], group: Membership, backend: str | None
) -> tuple[tuple[Operation, ...], int]:
    """The call in a profile's terms: operations that run at once, and the bytes of each."""
    kind, buffer = OPERATORS[name]
    size_bytes = _bytes(arguments[buffer])
    if kind == "barrier":
        return (("all_reduce", group.members),), 0
    if kind == "broadcast":
        return ((kind, group.starting_at(arguments["root_rank"])),), size_bytes
    if kind == "reduce":
        return (("send", group.starting_at(arguments["root_rank"] + 1)),), size_bytes
    if kind == "reduce_scatter" and backend == "nccl" and _scales(arguments["reduce_op"]):
        return ((SCALED_REDUCE_SCATTER, group.members),), size_bytes
    if kind not in ("send", "gather", "receive", "scatter"):
        return ((kind, group.members),), size_bytes

    me = group.rank
    index = arguments.get("dst", arguments.get("src", arguments.get("root_rank")))
    peers = [] if index is None else [group.starting_at(index)[0].start]
    if peers == [me] and "root_rank" in arguments:
        peers = [peer for run in group.members for peer in run]
        outward = kind == "scatter"
    else:
        outward = kind in ("send", "gather")
    pairs = [(me, peer) if outward else (peer, me) for peer in peers if peer != me]
    sends = tuple(("send", runs_of(pair)) for pair in pairs)
    # A receiver from anyone only waits, and the sender reports the bytes.
    return (sends, size_bytes) if sends else ((("send", runs_of([me])),), 0)


def identify(kind: str, arguments: Mapping[str, Any], group: Membership) -> tuple[str, int]:
    """What a send or a receive is known by in its peer's trace, and its other end."""
    index = arguments.get("dst", arguments.get("src"))
    # A receive from anyone is taken to be from the rank itself, for which nobody else waits.
    peer = group.rank if index is None else group.starting_at(index)[0].start
    return "send" if kind == "send" else "recv", peer


def _scales(reduce_op: Any) -> bool:
    """Older releases of PyTorch do not tell."""
    return bool(reduce_op._has_method("op")) and reduce_op.op() in (_AVG, _PREMUL_SUM)


def first_tensor(tensors: Any) -> Any:
    while isinstance(tensors, list):
        tensors = tensors[0] if tensors else None
    return tensors


def _bytes(tensors: Any) -> int:
    if isinstance(tensors, list):
        return sum(map(_bytes, tensors))
    if tensors.is_sparse:
        return _bytes([tensors._indices(), tensors._values()])
    size_bytes: int = tensors.nbytes
    return size_bytes
