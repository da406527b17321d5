"""What a job does in one iteration, apart from where it runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hocket.traffic.nccl.settings import NcclSettings

CollectiveKind = Literal[
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send", "broadcast"
]
Backend = Literal["nccl", "gloo"]
Algorithm = Literal["ring", "tree", "nvls_tree", "pat"]

DEFAULT_JITTER = 0.02


@dataclass(frozen=True)
class Compute:
    """Time in which the job starts no traffic."""

    seconds: float


@dataclass(frozen=True)
class Collective:
    """Its groups run at once; None is one group of all ranks, in order.

    With `wait` false it runs behind the phases that follow, until a `Join` or the iteration's end.
    It lasts at least `min_seconds` however fast the fabric is, which stands for its latency and
    its traffic inside servers.

    Without an `algorithm`, NCCL chooses one by the size of a call. That is `call_bytes` where the
    phase stands for several calls, or for a part of one, and otherwise `size_bytes`.

    With `nics`, each group is the ring of one of NCCL's channels. The hop from its i-th rank leaves
    by the server's NIC number `nics[group][i][0]`, and arrives by number `nics[group][i][1]`.
    """

    kind: CollectiveKind
    size_bytes: float
    groups: tuple[tuple[int, ...], ...] | None = None
    wait: bool = True
    min_seconds: float = 0.0
    algorithm: Algorithm | None = None
    nics: tuple[tuple[tuple[int, int], ...], ...] | None = None
    call_bytes: float | None = None


@dataclass(frozen=True)
class Exchange:
    """Traffic that no collective describes, as (source rank, destination rank, bytes)."""

    flows: tuple[tuple[int, int, float], ...]
    wait: bool = True


@dataclass(frozen=True)
class Checkpoint:
    """The ranks write `size_bytes` in all, in equal shards, to the hosts in `storage`.

    Where `storage` is empty, they write to all of the fabric's storage hosts.
    """

    size_bytes: float
    storage: tuple[str, ...] = ()
    wait: bool = True


@dataclass(frozen=True)
class Join:
    """The job waits for all the traffic that it has started with `wait` false."""


@dataclass(frozen=True)
class Block:
    """Phases that run `repeat` times in a row, in the last of each `every` iterations."""

    phases: tuple["Phase", ...]
    repeat: int = 1
    every: int = 1


Transfer = Collective | Exchange | Checkpoint
SimplePhase = Compute | Transfer | Join
Phase = SimplePhase | Block


@dataclass(frozen=True)
class Profile:
    """The phases of one iteration, in order.

    Offsets, lengths and the period depend on the network, so they are derived and not stored.
    `jitter` is the standard deviation of a compute phase relative to its length. With `pxn`,
    NCCL sends from the local NIC on the destination's rail, as it does by default. A profile that
    is `host_timed` has the right bytes, but the times of a host that only queued a GPU's work.
    """

    ranks: int
    phases: tuple[Phase, ...]
    backend: Backend | None = None
    jitter: float = DEFAULT_JITTER
    pxn: bool = True
    host_timed: bool = False
    nccl: NcclSettings = NcclSettings()  # noqa: RUF009

    @property
    def uses_pxn(self) -> bool:
        return self.pxn and self.nccl.number("NCCL_PXN_DISABLE") != 1

    @property
    def keeps_to_rails(self) -> bool:
        """Whether a send or an all-to-all leaves by the local NIC on the receiver's rail."""
        relays = self.uses_pxn and self.nccl.number("NCCL_P2P_PXN_LEVEL") != 0
        return self.backend == "nccl" and (relays or self.nccl.number("NCCL_CROSS_NIC") == 0)


class Occurrence(NamedTuple):
    """A phase that runs `repeat` times in one of each `every` iterations."""

    phase: SimplePhase
    repeat: int
    every: int


def occurrences(phases: Iterable[Phase], repeat: int = 1, every: int = 1) -> Iterator[Occurrence]:
    """Each phase as it is written, with how often it runs. Nothing is unrolled."""
    for phase in phases:
        if isinstance(phase, Block):
            yield from occurrences(phase.phases, repeat * phase.repeat, every * phase.every)
        else:
            yield Occurrence(phase, repeat, every)


def unrolled(phases: Iterable[Phase], every: int = 1) -> Iterator[tuple[SimplePhase, int]]:
    """The phases in the order in which they run, each with its `every`."""
    for phase in phases:
        if isinstance(phase, Block):
            yield from list(unrolled(phase.phases, every * phase.every)) * phase.repeat
        else:
            yield phase, every
