"""A rank's Python stack as lines of text, also where the rank can no longer run Python."""

import faulthandler
import os
import re
import signal
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType

MOST_FRAMES = 32
LONGEST_LINE = 300

# A process ignores this signal by default, so one that has lost the handler comes to no harm.
_DUMP_SIGNAL = signal.SIGURG
_DUMP_NAME = "hocket-stack"
_DUMP_WITHIN_S = 0.3
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_OWN_FOLDER = str(Path(__file__).parents[1])


def stack_of(frame: FrameType | None) -> tuple[str, ...]:
    """The innermost frame comes first. No source file is read."""
    return _lines(_places(traceback.walk_stack(frame))) if frame else ()


def stack_of_error(error: BaseException) -> tuple[str, ...]:
    return _lines(reversed(list(_places(traceback.walk_tb(error.__traceback__)))))


@cache
def offer_dumps() -> int | None:
    """Let the relay ask for this process's stack. Returns the descriptor that it is written to.

    Only the interrupted thread is dumped, since another's frames could change while they are read.
    """
    with suppress(OSError):
        if signal.getsignal(_DUMP_SIGNAL) == signal.SIG_DFL:
            descriptor = os.memfd_create(_DUMP_NAME)
            faulthandler.register(_DUMP_SIGNAL, descriptor, all_threads=False)
            return descriptor
    return None


def dump_stack(pid: int, descriptor: int) -> tuple[str, ...]:
    """The stack of another process that has offered dumps, or nothing if it does not answer."""
    path = Path(f"/proc/{pid}/fd/{descriptor}")
    try:
        if _DUMP_NAME not in str(path.readlink()) or not _is_safe_to_signal(pid):
            return ()
        with path.open(errors="replace") as dump:
            dump.seek(0, os.SEEK_END)
            os.kill(pid, _DUMP_SIGNAL)
            time.sleep(_DUMP_WITHIN_S)
            return _lines(_DUMPED_FRAME.findall(dump.read()))
    except OSError:
        return ()


def _is_safe_to_signal(pid: int) -> bool:
    """A thread that runs, or waits for a lock, goes on as before. A sleep or a poll would end."""
    waits_in = Path(f"/proc/{pid}/wchan").read_text()
    return "futex" in waits_in or "\nState:\tR" in Path(f"/proc/{pid}/status").read_text()


def _places(frames: Iterable[tuple[FrameType, int]]) -> Iterable[tuple[str, object, str]]:
    return ((frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames)


def _lines(places: Iterable[tuple[str, object, str]]) -> tuple[str, ...]:
    lines = (f"{file}:{line} in {name}" for file, line, name in places)
    theirs = [printable(line[-LONGEST_LINE:]) for line in lines if not line.startswith(_OWN_FOLDER)]
    return tuple(theirs[:MOST_FRAMES])


def printable(text: str) -> str:
    """A file's name may hold bytes that are no text, which a message could not carry."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
