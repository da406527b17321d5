"""Profiles as scenarios, the API and the store spell them."""

from collections.abc import Sequence
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from hocket.formats.errors import FieldError
from hocket.formats.hostlists import expand
from hocket.formats.schema import Bytes, Schema, Seconds, one_of
from hocket.traffic.flows import RING_KINDS, count_flows
from hocket.traffic.nccl.settings import NcclSettings
from hocket.traffic.profile import (
    DEFAULT_JITTER,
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
    occurrences,
)

MAX_RANKS = 131_072
MAX_PHASES = 4096
MAX_UNROLLED_PHASES = 100_000
MAX_FLOWS = 20_000_000
MAX_EVERY = 1_000_000

Rank = Annotated[int, Field(ge=0)]
RankCount = Annotated[int, Field(ge=1, le=MAX_RANKS)]
Device = Annotated[int, Field(ge=0, lt=1024)]
Names = Annotated[
    tuple[str, ...],
    Field(max_length=MAX_RANKS),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=str | list[str],
    ),
]
"""A list of names and ranges, or one of them alone."""

_KEYS_OF_KIND = {
    "compute": set(),
    "collective": {"size", "groups", "wait", "min_time", "algorithm", "nics", "call_size"},
    "flows": {"wait"},
    "checkpoint": {"storage", "wait"},
    "join": set(),
    "phases": set(),
}
_KINDS_OF_ALGORITHM = {
    "tree": ("all_reduce",),
    "nvls_tree": ("all_reduce",),
    "pat": ("all_gather", "reduce_scatter"),
}


def _expanded(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for name in names for each in expand(name)))


class PhaseEntry(Schema):
    """One phase of an iteration.

    It has one of `compute`, `collective`, `flows`, `checkpoint`, `join` and `phases`.
    """

    compute: Seconds | None = None
    """The job starts no traffic for this long."""
    collective: Annotated[CollectiveKind, one_of(*get_args(CollectiveKind))] | None = None
    """The ranks run this collective."""
    size: Bytes | None = None
    """The collective's whole buffer has this size."""
    groups: tuple[Annotated[tuple[Rank, ...], Field(min_length=1)], ...] | None = None
    """These groups of ranks run the collective at once. The default is one group of all ranks."""
    min_time: Seconds = 0.0
    """The collective lasts at least this long, however fast the fabric is."""
    algorithm: Annotated[Algorithm, one_of(*get_args(Algorithm))] | None = None
    """The collective uses this algorithm, in place of NCCL's own choice."""
    call_size: Annotated[Bytes, Field(gt=0)] | None = None
    """Where `size` is that of several calls, one has this size, by which NCCL chooses its
    algorithm."""
    nics: tuple[tuple[tuple[Device, Device], ...], ...] | None = None
    """Each hop of each ring uses these two NICs, as `hocket profile --nccl-log` writes them. The
    collective stays a ring unless `call_size` is given."""
    flows: tuple[tuple[Rank, Rank, Bytes], ...] | None = None
    """The ranks send any traffic, as `[[from rank, to rank, size]]`."""
    checkpoint: Bytes | None = None
    """The ranks write this much in all, in equal shards."""
    storage: Annotated[Names, AfterValidator(_expanded)] = ()
    """The checkpoint goes to these hosts or servers. The default is all of the fabric's storage
    hosts."""
    wait: bool = True
    """If this is false, the traffic runs behind the phases that follow, until a `join` or the end
    of the iteration."""
    join: bool = False
    """The job waits for all of its background traffic."""
    phases: Annotated[tuple["PhaseEntry", ...], Field(max_length=MAX_PHASES)] | None = None
    """These phases form a block, and blocks can nest."""
    repeat: Annotated[int, Field(ge=1, le=MAX_UNROLLED_PHASES)] = 1
    """The phase runs this many times in a row."""
    every: Annotated[int, Field(ge=1, le=MAX_EVERY)] = 1
    """The phase runs in one iteration of this many, and a mean iteration time includes its
    share."""

    def build(self, ranks: int, backend: Backend | None) -> Phase:
        self._check_keys()
        if self.phases is not None:
            return Block(build_phases(self.phases, ranks, backend), self.repeat, self.every)
        phase = self._simple(ranks, backend)
        once = self.repeat == self.every == 1
        return phase if once else Block((phase,), self.repeat, self.every)

    def _check_keys(self) -> None:
        given = self.model_fields_set - {"repeat", "every", *(() if self.join else ("join",))}
        kinds = given & _KEYS_OF_KIND.keys()
        if len(kinds) != 1:
            raise FieldError(
                (),
                "a phase is one of: `compute` alone, `collective` with `size`, `flows`, "
                "`checkpoint`, `join: true`, or a block of `phases`",
            )
        (kind,) = kinds
        if stray := sorted(given - kinds - _KEYS_OF_KIND[kind]):
            raise FieldError((stray[0],), f"does not go with `{kind}`")

    def _simple(self, ranks: int, backend: Backend | None) -> Phase:
        if self.compute is not None:
            return Compute(self.compute)
        if self.flows is not None:
            _check_ranks("flows", [flow[:2] for flow in self.flows], ranks)
            return Exchange(self.flows, self.wait)
        if self.checkpoint is not None:
            return Checkpoint(self.checkpoint, self.storage, self.wait)
        if self.collective is None:
            return Join()
        if self.size is None:
            raise FieldError(("size",), "a collective needs a size")
        _check_ranks("groups", self.groups or (), ranks)
        kinds = _KINDS_OF_ALGORITHM.get(self.algorithm or "ring")
        if kinds and (self.collective not in kinds or backend != "nccl"):
            cause = f"only an {' or '.join(kinds)} with `backend: nccl` has a {self.algorithm}"
            raise FieldError(("algorithm",), cause)
        if self.nics:
            self._check_nics(self.nics, ranks, backend)
        return Collective(
            self.collective,
            self.size,
            self.groups or None,
            self.wait,
            self.min_time,
            self.algorithm,
            self.nics or None,
            self.call_size,
        )

    def _check_nics(
        self, nics: Sequence[Sequence[object]], ranks: int, backend: Backend | None
    ) -> None:
        if backend != "nccl" or self.collective not in RING_KINDS:
            raise FieldError(("nics",), "only a ring with `backend: nccl` names its NICs")
        if list(map(len, nics)) != list(map(len, self.groups or [range(ranks)])):
            raise FieldError(("nics",), "needs a pair of NICs for each rank of each group")


def build_phases(
    entries: Sequence[PhaseEntry], ranks: int, backend: Backend | None
) -> tuple[Phase, ...]:
    phases = []
    for index, entry in enumerate(entries):
        try:
            phases.append(entry.build(ranks, backend))
        except FieldError as error:
            raise error.within("phases", index) from None
    return tuple(phases)


def _check_ranks(key: str, groups: Sequence[Sequence[int]], ranks: int) -> None:
    for index, group in enumerate(groups):
        if max(group) >= ranks:
            raise FieldError((key, index), f"no rank {max(group)}: ranks are 0 to {ranks - 1}")
        if len(set(group)) < len(group):
            raise FieldError((key, index), "a rank is listed twice")


def _check_limits(phases: Sequence[Phase], ranks: int) -> None:
    written = list(occurrences(phases))
    for count, what, limit in (
        (len(written), "phases", MAX_PHASES),
        (sum(each.repeat for each in written), "phases with the repeats", MAX_UNROLLED_PHASES),
        (max((each.every for each in written), default=1), "iterations in `every`", MAX_EVERY),
        (count_flows(phases, ranks), "flows an iteration", MAX_FLOWS),
    ):
        if count > limit:
            raise FieldError(("phases",), f"{count:,} {what}; the limit is {limit:,}")


class ProfileEntry(Schema):
    phases: Annotated[tuple[PhaseEntry, ...], Field(max_length=MAX_PHASES)] = ()
    """These phases are one iteration, in order. Beside a `model`, they can add only phases that
    recur, such as a checkpoint."""
    backend: Annotated[Backend, one_of(*get_args(Backend))] | None = None
    """The backend decides who sends to whom. A job given by its model uses NCCL."""
    jitter: Annotated[float, Field(ge=0, le=1)] = DEFAULT_JITTER
    """This is a compute phase's standard deviation over its length."""
    pxn: bool = True
    """Set this to false for NCCL with `NCCL_PXN_DISABLE=1`."""
    host_timed: bool = False
    """The times are those of a host that only queues a GPU's work. Such a job is not paced, and no
    link is blamed for its speed."""
    nccl: dict[str, Any] = Field(default_factory=dict, max_length=100)
    """These are NCCL's variables, such as `{NCCL_ALGO: Ring}`, with its `version` and the GPUs'
    `compute_capability`."""

    def profile(self, ranks: int) -> Profile:
        phases = build_phases(self.phases, ranks, self.backend)
        _check_limits(phases, ranks)
        nccl = self.nccl_settings()
        return Profile(ranks, phases, self.backend, self.jitter, self.pxn, self.host_timed, nccl)

    def nccl_settings(self) -> NcclSettings:
        try:
            return NcclSettings.parse(self.nccl)
        except FieldError as error:
            raise error.within("nccl") from None


def profile_to_document(profile: Profile) -> dict[str, Any]:
    phases = [_phase_to_document(phase) for phase in profile.phases]
    document: dict[str, Any] = {"phases": phases, "backend": profile.backend}
    document["jitter"] = profile.jitter
    document |= {} if profile.pxn else {"pxn": False}
    document |= {"nccl": dict(profile.nccl.items)} if profile.nccl.items else {}
    return document | ({"host_timed": True} if profile.host_timed else {})


def _phase_to_document(phase: Phase) -> dict[str, Any]:
    """Keys that hold their default are left out."""
    entry: dict[str, Any]
    match phase:
        case Compute():
            entry = {"compute": phase.seconds}
        case Join():
            entry = {"join": True}
        case Block():
            inner = [_phase_to_document(each) for each in phase.phases]
            entry = {"repeat": phase.repeat, "every": phase.every, "phases": inner}
        case Exchange():
            entry = {"flows": [list(flow) for flow in phase.flows], "wait": phase.wait}
        case Checkpoint():
            entry = {"checkpoint": phase.size_bytes, "wait": phase.wait}
            entry |= {"storage": list(phase.storage)} if phase.storage else {}
        case Collective():
            entry = {
                "collective": phase.kind,
                "size": phase.size_bytes,
                "groups": phase.groups and [list(group) for group in phase.groups],
                "nics": phase.nics and [[list(hop) for hop in ring] for ring in phase.nics],
                "algorithm": phase.algorithm,
                "call_size": phase.call_bytes,
                "min_time": phase.min_seconds,
                "wait": phase.wait,
            }
    fields = PhaseEntry.model_fields
    return {key: value for key, value in entry.items() if value != fields[key].default}
