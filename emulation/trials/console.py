"""The commands that can be typed at a live lab, as faults to play and to mend."""

import asyncio
import re
import shlex
import signal
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from io import FileIO
from itertools import chain
from typing import NamedTuple, get_args

from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import validate
from hocket.formats.units import parse_seconds
from hocket.simulation.fault_entries import FaultEntry, parse_share
from hocket.simulation.faults import Failure, Fault, LinkFault, RankFault, Tenant
from hocket.simulation.scenario import Scenario
from hocket.topology.fabric import Fabric
from hocket.topology.naming import resolve_links

_LEAST_PERCENT = 5
_SHORTEST_FLAP_S = 0.5


class Order(NamedTuple):
    """Mend the faults that `mends` chooses, and play `faults` in their place."""

    mends: Callable[[Fault], bool]
    faults: tuple[Fault, ...] = ()


def tour(scenario: Scenario) -> str:
    """What a newcomer should type first."""
    _, edge, above = _near_a_sender(scenario)
    job = scenario.jobs[0]
    hang = shlex.join(["rank", job.name, str(job.profile.ranks // 2), "hang"])
    return _table(
        (f"lose {shlex.join([edge, above])} 100%", "break a link silently, and see it named"),
        ("restore", "mend it, and see it return to use"),
        (hang, "hang a rank, and see it named; `restore` frees it"),
        ("help", "list the other faults"),
        ("quit", "remove the lab"),
    )


def _near_a_sender(scenario: Scenario) -> tuple[str, str, str]:
    """A host that sends, its switch, and a switch beyond that."""
    fabric = scenario.fabric
    host = next(chain(*(each.hosts for each in scenario.jobs), fabric.hosts))
    edge = fabric.edge_of(host)
    ends = (fabric.channels[out].dst for out in fabric.outgoing[edge])
    above = next((end for end in ends if end in fabric.switches), host)
    return host, edge, above


def _table(*rows: tuple[str, str]) -> str:
    width = max(len(command) for command, _ in rows)
    return "\n".join(f"  {command:{width}}   {meaning}" for command, meaning in rows)


def usage(scenario: Scenario) -> str:
    """All the commands, with examples."""
    fabric, job, (host, edge, above) = scenario.fabric, scenario.jobs[0], _near_a_sender(scenario)
    link, rank = shlex.join([edge, above]), shlex.join(["rank", job.name, "0"])
    return _table(
        (f"cut {link}", "pull the cable between two nodes"),
        (shlex.join(["cut", above]), "pull all the cables of a switch or a host"),
        (f"slow {link} 30%", "slow a link down, without telling its switches"),
        (f"lose {link} 2%", "drop packets, as silently; 100% is a black hole"),
        (f"flap {link} 4s", "cut a link for half of every 4 s"),
        (shlex.join(["tenant", list(fabric.hosts)[-1], host]), "send traffic that is no job's"),
        (f"{rank} slow 300ms", "lengthen a rank's compute; add `every 5` for pauses"),
        (f"{rank} hang", "stop a rank; or freeze, crash or mismatch"),
        (f"restore {link}", "mend a link, a switch, a host or a job"),
        ("restore", "mend everything"),
        ("quit", "remove the lab, as Ctrl-C does"),
    )


def order_of(scenario: Scenario, line: str) -> Order:
    """A new fault of a link, a pair of hosts or a rank takes the place of its others."""
    try:
        verb, *words = shlex.split(line)
    except ValueError:
        raise InputError("a quotation is not closed") from None
    match verb:
        case "restore":
            return Order(_restored(scenario, words))
        case "cut" | "slow" | "lose" | "flap":
            return _of_links(scenario.fabric, verb, words)
        case "tenant":
            return _of_tenant(scenario, words)
        case "rank":
            return _of_rank(scenario, words)
    raise InputError(f"{verb!r} is not a command; `help` lists them")


def _restored(scenario: Scenario, names: Sequence[str]) -> Callable[[Fault], bool]:
    fabric = scenario.fabric
    is_job = len(names) == 1 and any(job.name == names[0] for job in scenario.jobs)
    is_pair = len(names) == 2 and all(name in fabric.hosts for name in names)
    has_links = names and not is_pair and (not is_job or names[0] in fabric.outgoing)
    links = set(resolve_links(fabric, names) if has_links else ())

    def is_chosen(fault: Fault) -> bool:
        match fault:
            case LinkFault():
                return not names or not links.isdisjoint(fault.links)
            case Tenant():
                return {fault.src, fault.dst}.issuperset(names)
            case RankFault():
                return not names or (is_job and fault.job == names[0])

    return is_chosen


def _of_links(fabric: Fabric, verb: str, words: list[str]) -> Order:
    last = words.pop() if words and verb != "cut" else ""
    share = loss = flap_s = None
    if verb == "slow":
        percent = re.fullmatch(r"([0-9]{1,3})%?", last)
        if not percent or not _LEAST_PERCENT <= int(percent[1]) <= 100:
            raise InputError(f"slow ends with a share of the rate, from {_LEAST_PERCENT}% to 100%")
        share = int(percent[1]) / 100
    elif verb == "lose":
        loss = _percentage(last)
    elif verb == "flap" and (flap_s := parse_seconds(last)) < _SHORTEST_FLAP_S:
        raise InputError(f"flap ends with a period of at least {_SHORTEST_FLAP_S:g} s")
    links = tuple(resolve_links(fabric, words))
    faults = (
        LinkFault(
            0, (link,), None, share and share * fabric.links[link].rate_bps, loss or 0, flap_s
        )
        for link in (links if share != 1 else ())
    )
    return Order(lambda old: isinstance(old, LinkFault) and old.links[0] in links, tuple(faults))


def _of_tenant(scenario: Scenario, words: list[str]) -> Order:
    if len(words) not in (2, 3):
        raise InputError("name the host that sends and the one that receives, and then any share")
    src, dst, *share = words
    keys: dict[str, object] = {"tenant": [src, dst]}
    if share and src in scenario.fabric.hosts:
        keys["rate"] = max(_percentage(share[0]) * scenario.fabric.rate_of(src), 1)
    return Order(
        lambda old: isinstance(old, Tenant) and (old.src, old.dst) == (src, dst),
        (_built(scenario, keys),),
    )


def _of_rank(scenario: Scenario, words: list[str]) -> Order:
    match words[2:]:
        case ["slow", seconds]:
            keys = {"slow": seconds}
        case ["slow", seconds, "every", count]:
            keys = {"slow": seconds, "every": count}
        case [failure] if failure != "slow":
            keys = {"fail": failure}
        case _:
            failures = ", ".join(get_args(Failure))
            raise InputError(f"give a job, a rank, and `slow` with a time or one of {failures}")
    new = _built(scenario, {"job": words[0], "rank": words[1], **keys})
    assert isinstance(new, RankFault)
    if any(entry.queues and entry.job.name == new.job for entry in scenario.entries):
        raise InputError(f"job {new.job!r} queues for its hosts, and its ranks take no faults")
    return Order(
        lambda old: isinstance(old, RankFault) and (old.job, old.rank) == (new.job, new.rank),
        (new,),
    )


def _percentage(word: str) -> float:
    if not word[:1].isdigit():
        raise InputError("end with a share, such as 2%")
    return parse_share(word.removesuffix("%") + "%")


def _built(scenario: Scenario, keys: dict[str, object]) -> Fault:
    try:
        return validate(FaultEntry, {"at": 0, **keys}).build(scenario.fabric, scenario.entries)
    except FieldError as error:
        raise InputError(error.cause) from None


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
