"""Reading a folder of PyTorch's flight-recorder dumps, one from each rank.

Gloo's dumps list no members and mark no failure, so both are inferred. If the last rank left no
dump, that shows only through an all-gather or a subgroup. NCCL's dumps hold none of Gloo's calls.
"""

import io
import json
import math
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from hocket.diagnosis.dump_gaps import DEFAULT_GROUP, Dump, positions_of
from hocket.diagnosis.positions import Call, Group, Positions, name_ranks
from hocket.formats.documents import read_bytes
from hocket.formats.errors import InputError

MAX_RANKS = 131_072

_DUMP_NAME = re.compile(r".*?(\d+)(?:\.(?:pkl|pickle|json|bin|dump))?", re.IGNORECASE)
_TRANSFER = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")
_EQUAL_PAYLOADS = {"all_reduce", "broadcast", "all_gather_base", "reduce_scatter_base"}
_FINISHED_KEPT = 8


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"it would run {module}.{name}, and a dump holds only plain data")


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
    job = positions_of(groups, dumps, max(files) + 1)
    members = {rank for group in job.groups.values() for rank in group.ranks}
    if missing := members - files.keys():
        notes.append(f"there is no dump of {name_ranks(missing)}")
    return job, notes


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


def _dump_of(document: Any, groups: dict[str, Group]) -> Dump:
    for name, config in document["pg_config"].items():
        if ranks := _ranks_in(str(config["ranks"])):
            groups[name] = Group(_title(name, config["desc"]), ranks)
    dump, kept = Dump(), defaultdict[str, int](int)
    for entry, is_finished in _newest_first(document.get("entries", [])):
        name, description = entry["process_group"]
        group = groups.setdefault(name, Group(_title(name, description), ()))
        dump.ids[name] = str(entry["pg_id"])
        dump.entered.setdefault(name, int(entry["collective_seq_id"]))
        kept[name] += is_finished
        if entry["profiling_name"].startswith("gloo:"):
            dump.last_on_gloo = dump.last_on_gloo or (name, int(entry["collective_seq_id"]))
            dump.widest = max(dump.widest, _gathered(entry))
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
    if name == DEFAULT_GROUP:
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


def _gathered(entry: Any) -> int:
    """How many ranks an all-gather's sizes show, or 0 for another call."""
    if "all_gather" not in entry["profiling_name"]:
        return 0
    given, gathered = _elements(entry["input_sizes"]), _elements(entry["output_sizes"])
    return min(gathered // given, MAX_RANKS) if given else 0


def _elements(shapes: list[Any]) -> int:
    return sum(math.prod(map(int, shape)) for shape in shapes)


def _call_of(entry: Any, group: Group) -> Call | None:
    name = entry["profiling_name"].partition(":")[2].lstrip("_")
    sequence, peer, payload = int(entry["collective_seq_id"]), None, ""
    if entry["is_p2p"]:
        if not (transfer := _TRANSFER.fullmatch(name)) or not group.ranks:
            return None
        name, sequence, peer = transfer[1], int(entry["p2p_seq_id"]), group.ranks[int(transfer[2])]
    elif name in _EQUAL_PAYLOADS:
        count = _elements(entry["input_sizes"])
        payload = " ".join((f"{count:,}", *entry.get("input_dtypes", [])[:1]))
    frames = (f for f in entry.get("frames", []) if "/torch/" not in f["filename"])
    place = next((f"{f['filename']}:{f['line']} in {f['name']}" for f in frames), "")
    is_started = entry["state"] == "started"
    return Call(entry["process_group"][0], sequence, name, peer, payload, is_started, place)
