"""The commands that can be typed at a live lab, as changes to the rates of its links."""

import asyncio
import re
import shlex
import signal
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from io import FileIO

from hocket.formats.errors import InputError, suggest
from hocket.topology.fabric import Fabric, link_of

_LEAST_PERCENT = 5


def usage(fabric: Fabric, host: str) -> str:
    """The commands, with examples near `host`, which should be one that sends."""
    edge = fabric.edge_of(host)
    ends = (fabric.channels[out].dst for out in fabric.outgoing[edge])
    above = next((end for end in ends if end in fabric.switches), host)
    link = shlex.join([edge, above])
    rows = (
        (f"cut {link}", "pull the cable between two nodes"),
        (shlex.join(["cut", above]), "pull all the cables of a switch or a host"),
        (f"slow {link} 30%", "slow a link down, without telling its switches"),
        (f"restore {link}", "mend a link, a switch or a host"),
        ("restore", "mend everything"),
        ("quit", "remove the lab, as Ctrl-C does"),
    )
    width = max(len(command) for command, _ in rows)
    return "\n".join(f"  {command:{width}}   {meaning}" for command, meaning in rows)


def shares_asked(fabric: Fabric, line: str) -> dict[int, float]:
    """The share of its rate that each link is to have after this command. A cut link has 0."""
    try:
        verb, *names = shlex.split(line)
    except ValueError:
        raise InputError("a quotation is not closed") from None
    if verb == "restore" and not names:
        return dict.fromkeys(range(len(fabric.links)), 1.0)
    if verb == "slow":
        percent = re.fullmatch(r"([0-9]{1,3})%?", names.pop() if names else "")
        if not percent or not _LEAST_PERCENT <= int(percent[1]) <= 100:
            raise InputError(f"slow ends with a share of the rate, from {_LEAST_PERCENT}% to 100%")
        share = int(percent[1]) / 100
    elif verb in ("cut", "restore"):
        share = float(verb == "restore")
    else:
        raise InputError(f"{verb!r} is not a command; `help` lists them")
    return dict.fromkeys(_links_named(fabric, names), share)


def _links_named(fabric: Fabric, names: Sequence[str]) -> list[int]:
    if len(names) not in (1, 2):
        raise InputError("name the two ends of a link, or one switch or host")
    for name in names:
        if name not in fabric.outgoing:
            raise InputError(f"the fabric has no {name!r}{suggest(name, fabric.outgoing)}")
    if len(names) == 1:
        return [link_of(out) for out in fabric.outgoing[names[0]]]
    if not (links := fabric.links_between(*names)):
        raise InputError(f"no link joins {names[0]!r} and {names[1]!r}")
    return links


async def typed_lines() -> AsyncIterator[str]:
    """The lines of standard input. At its end this waits, so a lab with no terminal goes on."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()
    # A shell's background job is otherwise stopped when it reads the terminal.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)

    def read() -> None:
        # It is unbuffered, since Python cannot exit while a thread holds a buffer's lock.
        with suppress(OSError, RuntimeError), FileIO(0, closefd=False) as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace").strip())

    threading.Thread(target=read, daemon=True).start()
    while True:
        if line := await lines.get():
            yield line
