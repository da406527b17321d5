"""Asking NCCL's RAS which ranks of a stopped job do not answer, or have launched too little.

Its threads are NCCL's own, so it also sees communicators that no hook does.
"""

import json
import socket
from collections.abc import Mapping
from typing import Any, NamedTuple

_DEFAULT_ADDRESS = "localhost:28028"
_TIMEOUT_S = 5
_MOST_BYTES = 256_000_000
_ANY_INTERFACE = ("", "0.0.0.0", "::")


class RasVerdict(NamedTuple):
    """Both are in the job's ranks."""

    unresponsive: tuple[int, ...] = ()
    behind: tuple[int, ...] = ()


def ras_address(environ: Mapping[str, str]) -> str:
    """Where this process's NCCL listens, or nothing if its RAS is off."""
    is_off = environ.get("NCCL_RAS_ENABLE", "").strip() == "0"
    return "" if is_off else environ.get("NCCL_RAS_ADDR") or _DEFAULT_ADDRESS


def ask_ras(address: str, pid: int, ranks: int) -> RasVerdict:
    """`pid` is rank 0's. A RAS that is absent, older, or another job's gives an empty verdict."""
    host, _, port = address.rpartition(":")
    host = "localhost" if host.strip("[]") in _ANY_INTERFACE else host.strip("[]")
    try:
        with socket.create_connection((host, int(port)), 3 * _TIMEOUT_S) as connection:
            stream = connection.makefile("rwb", buffering=0)
            for command in (f"TIMEOUT {_TIMEOUT_S}", "SET FORMAT json"):
                stream.write(f"{command}\n".encode())
                if stream.readline(100).strip() != b"OK":
                    return RasVerdict()
            stream.write(b"VERBOSE STATUS\n")
            status = json.loads(connection.makefile("rb").read(_MOST_BYTES))
        return _verdict(status["communicators"], pid, ranks)
    except (OSError, ValueError, LookupError, TypeError):
        return RasVerdict()


def _verdict(communicators: list[Any], pid: int, ranks: int) -> RasVerdict:
    """The job's ranks are those of a communicator that holds them all, and begins with ours."""
    for whole in (each for each in communicators if each["size"] == ranks):
        members = whole["ranks"] + whole["missing_ranks"]
        if any((each["rank"], each["pid"]) == (0, pid) for each in members):
            break
    else:
        return RasVerdict()
    rank_of = {(each["host"], each["pid"]): each["rank"] for each in members}
    missing, behind, ahead = set(), set(), set()
    for communicator in communicators:
        # A process that answers is also listed as missing from a communicator that it has ended.
        missing |= {
            (each["host"], each["pid"])
            for each in communicator["missing_ranks"]
            if each["status"]["unresponsive"] or each["status"]["considered_dead"]
        }
        launched = {
            (each["host"], each["pid"]): sum(each["collective_counts"].values())
            for each in communicator["ranks"]
        }
        least, most = min(launched.values(), default=0), max(launched.values(), default=0)
        behind |= {process for process, count in launched.items() if count < most}
        # A rank that is ahead of a peer anywhere may only be waiting for it.
        if communicator["missing_ranks"]:
            least = -1
        ahead |= {process for process, count in launched.items() if count > least}

    def ranks_of(processes: set[Any]) -> tuple[int, ...]:
        return tuple(sorted(rank_of[each] for each in processes & rank_of.keys()))

    return RasVerdict(ranks_of(missing), ranks_of(behind - ahead))
