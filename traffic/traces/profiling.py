"""A job's profile, from the traces of some or all of its ranks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from hocket.formats.errors import InputError
from hocket.traffic.document import MAX_PHASES, MAX_RANKS
from hocket.traffic.profile import Backend, Profile
from hocket.traffic.traces.calls import CallReader
from hocket.traffic.traces.events import Trace, read_trace
from hocket.traffic.traces.iteration import Iteration, typical_iteration
from hocket.traffic.traces.joining import phases_of
from hocket.traffic.traces.nccl_log import in_ring_order, read_nccl_log


@dataclass(frozen=True)
class Traced:
    """`period_s` is as measured, waits included. `notes` say what was left out or assumed."""

    profile: Profile
    period_s: float
    files: tuple[Path, ...]
    notes: tuple[str, ...]


def profile_traces(
    paths: Sequence[Path], ranks: int | None = None, nccl_logs: Sequence[Path] = ()
) -> Traced:
    """A folder stands for the traces in it. `ranks` is needed if they do not give their number."""
    notes: list[str] = []
    by_rank: dict[int, Iteration] = {}
    file_of: dict[int, Path] = {}
    backend: Backend = "gloo"
    for position, path in enumerate(_files(paths)):
        trace = read_trace(path)
        try:
            rank, ranks = _identify(trace, position, ranks)
            if rank in file_of:
                raise InputError(f"rank {rank} is also in {file_of[rank]}; give one trace a rank")
            calls = CallReader(trace, rank, ranks, notes).calls()
            by_rank[rank], file_of[rank] = typical_iteration(trace, calls, notes), path
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if trace.kernels or any(call.name.startswith("nccl:") for call in trace.calls):
            backend = "nccl"
    assert ranks
    phases = phases_of(dict(sorted(by_rank.items())), ranks, notes)
    if len(phases) > MAX_PHASES:
        cause = f"{len(phases):,} phases in a step; the limit is {MAX_PHASES:,}"
        raise InputError(f"{paths[0]}: {cause}")
    profile = Profile(ranks, phases, backend)
    if nccl_logs:
        profile = _as_logged(profile, nccl_logs, notes)
    period_s = median(each.period_s for each in by_rank.values())
    return Traced(profile, period_s, (*file_of.values(),), tuple(dict.fromkeys(notes)))


def _as_logged(profile: Profile, paths: Sequence[Path], notes: list[str]) -> Profile:
    log = read_nccl_log(paths)
    ordered = [in_ring_order(phase, profile.ranks, log) for phase in profile.phases]
    if profile.backend != "nccl" or not any(ordered):
        found = f"rings of {', '.join(map(str, log.rings))} ranks" if log.rings else "no whole ring"
        raise InputError(
            f"{paths[0]}: has {found}, so it fits no NCCL collective of the traces; "
            "give the logs of all ranks, written with NCCL_DEBUG=INFO"
        )
    if log.settings.uses_tcp:
        notes.append(
            f"{paths[0]}: NCCL fell back to TCP (NET/Socket), so the job sent nothing over RDMA. "
            "The profile shows what it would send once NCCL finds its NICs"
        )
    phases = tuple(new or old for new, old in zip(ordered, profile.phases, strict=True))
    return replace(profile, phases=phases, nccl=log.settings)


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        files = sorted((*path.glob("*.json"), *path.glob("*.json.gz"))) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: holds no .json or .json.gz file")
        yield from files


def _identify(trace: Trace, position: int, known_ranks: int | None) -> tuple[int, int]:
    """A trace's rank, and the size of its job. Traces that name no rank count in their order."""
    rank = trace.distributed.get("rank", position)
    ranks = trace.distributed.get("world_size", known_ranks)
    if ranks is None:
        raise InputError("does not say how many ranks the job has; give --ranks")
    if known_ranks and ranks != known_ranks:
        raise InputError(f"is from a job of {str(ranks)[:20]} ranks, not of {known_ranks}")
    if not (type(rank) is type(ranks) is int and 0 <= rank < ranks <= MAX_RANKS):
        given = f"rank {str(rank)[:20]} of {str(ranks)[:20]}"
        raise InputError(f"distributedInfo: {given}: expected whole numbers, the rank the smaller")
    return rank, ranks
