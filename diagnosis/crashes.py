"""Which rank of a failed job went first. The others fail moments later, for want of it."""

import re
import signal
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.positions import name_ranks, place_in

SETTLING_S = 1.5
"""The exits that belong together have been heard of within this time of the first."""

_AT_ONCE_S = 0.05
# A peer can see a connection close before the relay sees its process go.
_SKEW_S = 0.5
_ORDERS_TO_STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_OF_COMMUNICATION = re.compile(
    r"^Dist\w*Error|^Connection\w*Error|^BrokenPipe|gloo|nccl|connection (closed|reset)",
    re.IGNORECASE,
)


class Exit(NamedTuple):
    """How a rank left. With no error, it either said goodbye or `vanished`."""

    at: float
    error: str = ""
    vanished: bool = False
    signal: int = 0
    stack: tuple[str, ...] = ()
    was_waiting: bool = False

    @property
    def is_ordered(self) -> bool:
        return self.signal in _ORDERS_TO_STOP

    @property
    def is_victim(self) -> bool:
        """Whether it failed for want of a peer. NCCL's watchdog aborts a rank that has waited."""
        timed_out = self.vanished and self.was_waiting and self.signal in (0, signal.SIGABRT)
        return timed_out or bool(_OF_COMMUNICATION.search(self.error))


def find_crash(exits: Mapping[int, Exit], ranks: int, now: float) -> Incident | None:
    """None for a job that finished or was cancelled, and while more exits may be on their way."""
    failed = {rank: each for rank, each in exits.items() if each.error or each.vanished}
    if not failed or now - min(each.at for each in failed.values()) < SETTLING_S:
        return None
    first_at = min(each.at for each in failed.values())
    if any(each.is_ordered and each.at <= first_at + _AT_ONCE_S for each in failed.values()):
        return None
    victims = {rank: each for rank, each in failed.items() if each.is_victim}
    own = {r: each for r, each in failed.items() if not (each.is_victim or each.is_ordered)}
    if raised := {rank: each for rank, each in own.items() if each.error}:
        first = min(raised.values())
        alike = [rank for rank, each in raised.items() if each.error == first.error]
        if not any(each.vanished and each.at < first.at - _SKEW_S for each in own.values()):
            return _incident(alike, f"raised {first.error}", first, exits)
    if killed := {r: e for r, e in own.items() if e.vanished and e.at <= first_at + _SKEW_S}:
        if len(killed) > ranks / 2:
            return None
        first = min(killed.values())
        named = [rank for rank, each in killed.items() if each.at <= first.at + _AT_ONCE_S]
        return _incident(named, _how_it_vanished(first.signal), first, exits)
    gone = {
        r: each for r, each in exits.items() if r not in failed and each.at <= first_at + _SKEW_S
    }
    if victims and 0 < len(gone) <= ranks / 2:
        return _incident(list(gone), "exited while the others still needed it", Exit(0), exits)
    if not victims:
        return None
    error = min(victims.values()).error or "no error was raised"
    summary = f"{name_ranks(victims)} failed while waiting for peers, and none went first: {error}"
    return Incident.of_ranks("crash", (), summary)


def _how_it_vanished(number: int) -> str:
    if number not in set(signal.Signals):
        return "vanished, as a process does that is killed"
    hint = ", as for lack of memory" if number == signal.SIGKILL else ""
    return f"died of {signal.Signals(number).name}{hint}"


def _incident(ranks: list[int], how: str, first: Exit, exits: Mapping[int, Exit]) -> Incident:
    followed = len(exits) - len(ranks)
    summary = f"{name_ranks(ranks)} went first, and the job failed: it {how}"
    summary += f", at {place_in(first.stack)}" if first.stack else ""
    summary += f". {followed:,} more followed" if followed else ""
    return replace(Incident.of_ranks("crash", ranks, summary), stack=first.stack)
