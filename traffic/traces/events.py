"""Streaming one rank's trace, and keeping the little of it that a profile needs."""

import codecs
import gzip
import math
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import ijson

from hocket.formats.errors import InputError

MAX_KEPT_EVENTS = 1_000_000

_LAUNCHES = ("cuda_runtime", "cuda_driver", "runtime")
_KEPT_ARGUMENTS = (
    *("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Dst Rank", "Src Rank"),
    *("Group size", "Process Group Name", "Process Group Ranks"),
    *("Global rank start", "Global rank stride"),
    *("Input Dims", "Input type", "Concrete Inputs", "correlation"),
)


class Event(NamedTuple):
    start_s: float
    end_s: float
    name: str
    args: dict[str, Any]


@dataclass
class Trace:
    """Times count from the first event in the file. The lists are in time order.

    `calls` are the CPU's records of communication, and `kernels` NCCL's on the GPU. `gpu_work` and
    `cpu_work` hold a start, an end and a thread for everything else, and `launches` a correlation
    id and a time for each launch of a kernel.
    """

    path: Path
    distributed: dict[str, Any] = field(default_factory=dict)
    steps: list[Event] = field(default_factory=list)
    optimizer_steps: list[Event] = field(default_factory=list)
    calls: list[Event] = field(default_factory=list)
    kernels: list[Event] = field(default_factory=list)
    gpu_work: "array[float]" = field(default_factory=lambda: array("d"))
    cpu_work: "array[float]" = field(default_factory=lambda: array("d"))
    launches: "array[float]" = field(default_factory=lambda: array("d"))
    gloo_threads: set[int] = field(default_factory=set)


def read_trace(path: Path) -> Trace:
    trace = Trace(path)
    with _opened(path) as file:
        start = file.tell()
        bare = file.read(256).lstrip().startswith(b"[")
        file.seek(start)
        _keep_events(trace, ijson.items(file, "item" if bare else "traceEvents.item"))
        file.seek(start)
        distributed = None if bare else next(ijson.items(file, "distributedInfo"), None)
    trace.distributed = distributed if isinstance(distributed, dict) else {}
    for events in (trace.steps, trace.optimizer_steps, trace.calls, trace.kernels):
        events.sort(key=lambda event: (event.start_s, -event.end_s))
    return trace


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as raw:
            zipped = raw.peek(2).startswith(b"\x1f\x8b")
            file = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if zipped else raw
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(0)
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: a damaged gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ijson.JSONError, UnicodeDecodeError, ArithmeticError) as error:
        # The parser's own message quotes the bytes that it stopped at.
        cut_short = "premature EOF" in str(error)
        cause = "it ends too soon" if cut_short else "it is damaged, or an unknown kind of file"
        raise InputError(f"{path}: not a profiler trace in JSON and UTF-8: {cause}") from None


def _keep_events(trace: Trace, events: Iterator[Any]) -> None:
    origin_us, kept = None, 0
    for index, event in enumerate(events):
        if not isinstance(event, dict) or event.get("ph") != "X":
            continue
        try:
            start_us, length_us = float(event["ts"]), float(event["dur"])
            if not math.isfinite(start_us + length_us):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            cause = "needs numbers for `ts` and `dur`"
            raise InputError(f"{trace.path}: traceEvents[{index}]: {cause}") from None
        origin_us = start_us if origin_us is None else origin_us
        start_s = (start_us - origin_us) / 1e6
        kept += _keep(trace, event, start_s, start_s + max(length_us, 0) / 1e6)
        if kept > MAX_KEPT_EVENTS:
            cause = f"more than {MAX_KEPT_EVENTS:,} events of communication; trace fewer steps"
            raise InputError(f"{trace.path}: {cause}")
    if origin_us is None:
        raise InputError(f"{trace.path}: has no `traceEvents` with a duration, so it is no trace")


def _keep(trace: Trace, event: dict[str, Any], start_s: float, end_s: float) -> bool:
    """Files the event where it belongs. Returns whether it is kept whole."""
    name, category = str(event.get("name")), str(event.get("cat")).lower()
    args = event["args"] if isinstance(event.get("args"), dict) else {}
    if category == "gpu_user_annotation":  # These repeat the CPU's.
        return False
    if category == "kernel" and name.startswith(("nccl", "void nccl", "rccl")):
        events = trace.kernels
    elif name.startswith(("nccl:", "gloo:", "c10d::send", "c10d::recv", "record_param_comms")):
        events = trace.calls
    elif name.startswith("ProfilerStep"):
        events = trace.steps
    elif name.startswith("Optimizer.step"):
        events = trace.optimizer_steps
    else:
        if category == "kernel":
            trace.gpu_work.extend((start_s, end_s, 0))
        elif name.startswith("aten::") and not trace.gpu_work:
            trace.cpu_work.extend((start_s, end_s, _thread(event)))
        elif category in _LAUNCHES and "Launch" in name and type(args.get("correlation")) is int:
            trace.launches.extend((args["correlation"], start_s))
        return False
    if name.startswith("gloo:") and not name.startswith(("gloo:send", "gloo:recv")):
        trace.gloo_threads.add(_thread(event))
    events.append(Event(start_s, end_s, name, {k: args[k] for k in _KEPT_ARGUMENTS if k in args}))
    return True


def _thread(event: dict[str, Any]) -> int:
    return zlib.crc32(ascii(event.get("tid")).encode())
