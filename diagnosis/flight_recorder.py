"""Reading a folder of PyTorch's flight-recorder dumps, one from each rank."""

import io
import json
import math
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from hocket.diagnosis.positions import Call, Group, Position, Positions, name_ranks
from hocket.formats.documents import read_bytes
from hocket.formats.errors import InputError

MAX_RANKS = 131_072

_DUMP_NAME = re.compile(r".*?(\d+)(?:\.(?:pkl|pickle|json|bin|dump))?", re.IGNORECASE)
_TRANSFER = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")
_EQUAL_PAYLOADS = {"all_reduce", "broadcast", "all_gather_base", "reduce_scatter_base"}
_DEFAULT_GROUP = "0"
_FINISHED_KEPT = 8


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"it would run {module}.{name}, and a dump holds only plain data")


@dataclass
class _Dump:
    """`ids` are the numbers by which this rank knows its groups, and `counts` is keyed by them."""

    pending: list[Call] = field(default_factory=list)
    finished: list[Call] = field(default_factory=list)
    entered: dict[str, int] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)


def read_dumps(folder: Path) -> tuple[Positions, list[str]]:
    """The ranks' positions, and notes on the ranks whose dumps are missing or cut short."""
    groups: dict[str, Group] = {}
    dumps, notes = {}, []
    files = _files_by_rank(folder)
    for rank, path in files.items():
        content = read_bytes(path)
        try:
            dumps[rank] = _dump_of(_decode(content), groups)
        except (EOFError, pickle.UnpicklingError, json.JSONDecodeError):
            notes.append(f"{path} is cut short or damaged, so rank {rank} counts as silent")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError, MemoryError) as error:
            raise InputError(f"{path}: not a flight-recorder dump ({error!r})") from None
    if not dumps:
        raise InputError(f"{folder}: none of its {len(files)} numbered files is a whole dump")
    _infer_members(groups, dumps, max(files) + 1)
    members = {rank for group in groups.values() for rank in group.ranks}
    if missing := members - files.keys():
        notes.append(f"there is no dump of {name_ranks(missing)}")
    _infer_counts(groups, dumps)
    return Positions(groups, dict(_positions(groups, dumps))), notes


def _files_by_rank(folder: Path) -> dict[int, Path]:
    """A dump does not hold its rank. PyTorch puts that at the end of the file's name."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    files: dict[int, Path] = {}
    for path in paths:
        if not path.name.startswith(".") and (match := _DUMP_NAME.fullmatch(path.name)):
            rank = int(match[1])
            if rank >= MAX_RANKS:
                raise InputError(f"{path}: its name ends in no rank below {MAX_RANKS:,}")
            if files.setdefault(rank, path) != path:
                raise InputError(f"{path}: {files[rank].name} is also of rank {rank}; keep one")
    if not files:
        raise InputError(f"{folder}: no file is named as a dump is, such as nccl_trace_rank_0")
    return dict(sorted(files.items()))


def _decode(content: bytes) -> Any:
    if content.startswith(pickle.PROTO):
        return _DataOnly(io.BytesIO(content)).load()
    return json.loads(content)


def _dump_of(document: Any, groups: dict[str, Group]) -> _Dump:
    for name, config in document["pg_config"].items():
        if ranks := _ranks_in(str(config["ranks"])):
            groups[name] = Group(_title(name, config["desc"]), ranks)
    dump, kept = _Dump(), defaultdict[str, int](int)
    for entry, is_finished in _newest_first(document.get("entries", [])):
        name, description = entry["process_group"]
        group = groups.setdefault(name, Group(_title(name, description), ()))
        dump.ids[name] = str(entry["pg_id"])
        dump.entered.setdefault(name, int(entry["collective_seq_id"]))
        kept[name] += is_finished
        wanted = not is_finished or kept[name] <= _FINISHED_KEPT
        if wanted and (call := _call_of(entry, group)):
            (dump.finished if is_finished else dump.pending).insert(0, call)
    for number, status in document.get("pg_status", {}).items():
        if number not in dump.ids.values():
            dump.counts[number] = int(status["last_enqueued_collective"])
    return dump


@lru_cache(maxsize=64)
def _ranks_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _title(name: str, description: str) -> str:
    if name == _DEFAULT_GROUP:
        return "the default group"
    return f"group {name}" if description in ("", "undefined") else f"group {name} ({description})"


def _newest_first(entries: list[Any]) -> Iterator[tuple[Any, bool]]:
    """Each entry that stands for a call, and whether it finished.

    The parts of a batch share a number and never change their state. They end with the `coalesced`
    entry after them, which a dump of pending calls leaves out once it has finished.
    """
    numbers = [(each["pg_id"], each["collective_seq_id"], each["p2p_seq_id"]) for each in entries]
    is_end = [entry["profiling_name"].endswith(":coalesced") for entry in entries]
    is_finished = [entry["state"] == "completed" or entry["retired"] for entry in entries]
    ends = {numbers[i]: is_finished[i] for i in range(len(entries)) if is_end[i]}
    transfers = Counter(n for n, entry in zip(numbers, entries, strict=True) if entry["is_p2p"])
    batching = {number[0] for number, count in transfers.items() if count > 1}
    for i, entry in reversed(list(enumerate(entries))):
        if entry["is_p2p"] and entry["pg_id"] in batching:
            yield entry, ends.get(numbers[i], True)
        elif is_end[i] or numbers[i] not in ends:
            yield entry, is_finished[i]


def _call_of(entry: Any, group: Group) -> Call | None:
    name = entry["profiling_name"].partition(":")[2].lstrip("_")
    sequence, peer, payload = int(entry["collective_seq_id"]), None, ""
    if entry["is_p2p"]:
        if not (transfer := _TRANSFER.fullmatch(name)) or not group.ranks:
            return None
        name, sequence, peer = transfer[1], int(entry["p2p_seq_id"]), group.ranks[int(transfer[2])]
    elif name in _EQUAL_PAYLOADS:
        count = sum(math.prod(map(int, shape)) for shape in entry["input_sizes"])
        payload = " ".join((f"{count:,}", *entry.get("input_dtypes", [])[:1]))
    frames = (f for f in entry.get("frames", []) if "/torch/" not in f["filename"])
    place = next((f"{f['filename']}:{f['line']} in {f['name']}" for f in frames), "")
    is_started = entry["state"] == "started"
    return Call(entry["process_group"][0], sequence, name, peer, payload, is_started, place)


def _infer_members(groups: dict[str, Group], dumps: Mapping[int, _Dump], size: int) -> None:
    """Gloo lists no members, so they are taken to be the ranks that have used the group."""
    for name, group in groups.items():
        if not group.ranks:
            counts = {rank: d.entered[name] for rank, d in dumps.items() if name in d.entered}
            if name == _DEFAULT_GROUP:
                groups[name] = Group(group.title, tuple(range(size)))
            else:
                groups[name] = Group(
                    group.title, tuple(counts), max(counts.values(), default=0) > 1
                )


def _infer_counts(groups: Mapping[str, Group], dumps: Mapping[int, _Dump]) -> None:
    """Find how far a rank has come in a group of which its dump has no entry.

    A dump may hold only the pending calls. Its counters then stand under the rank's own numbers
    for its groups. The right one lies between what the peers have finished and have entered.
    """
    oldest: dict[str, int] = {}
    for call in (call for dump in dumps.values() for call in dump.pending if call.peer is None):
        oldest[call.group] = min(call.sequence, oldest.get(call.group, call.sequence))
    for name, first in oldest.items():
        members = [dumps[rank] for rank in groups[name].ranks if rank in dumps]
        usual_ids = {dump.ids[name] for dump in members if name in dump.ids}
        last = max((dump.entered.get(name, 0) for dump in members), default=0)
        for dump in (dump for dump in members if name not in dump.entered):
            fits = {number: n for number, n in dump.counts.items() if first - 1 <= n <= last}
            likely = [n for number, n in fits.items() if number in usual_ids]
            # A rank has no counter for a group that it has never used.
            others = fits.values() if first > 1 else ()
            dump.entered[name] = min(likely or others, default=first - 1)


def _positions(
    groups: Mapping[str, Group], dumps: Mapping[int, _Dump]
) -> Iterator[tuple[int, Position]]:
    """Gloo retires a call that timed out. One that a member never entered cannot have finished."""
    reached = {}
    for name, group in groups.items():
        members = (dumps[rank] for rank in group.ranks if rank in dumps)
        # A group can be missing from a long dump, whose buffer has forgotten it.
        counts = (d.entered.get(name, math.inf if d.counts else 0) for d in members)
        reached[name] = min(counts, default=0)
    for rank, dump in dumps.items():
        failed = [c for c in dump.finished if c.peer is None and c.sequence > reached[c.group]]
        finished = tuple(call for call in dump.finished if call not in failed)
        yield rank, Position((*failed, *dump.pending), finished, dump.entered)
