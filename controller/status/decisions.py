"""A bounded record of the replans: what caused each, and what it changed."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from hocket.controller.network.outcome import JobChange
from hocket.controller.network.replanner import Replan
from hocket.controller.network.snapshots import Snapshot
from hocket.formats.units import counted, format_rate
from hocket.topology.fabric import Fabric

DECISIONS_KEPT = 100
NOTES_KEPT = 5
"""A decision keeps this many of its causes and of its changes, and counts the rest."""

CauseKind = Literal[
    "start",
    "job_arrived",
    "job_ended",
    "job_changed",
    "profile",
    "link_down",
    "link_drained",
    "link_healed",
    "link_slow",
    "link_back",
    "pacing_withdrawn",
]
_OUT_BY_CHOICE: dict[str, CauseKind] = {"drained": "link_drained", "healed": "link_healed"}
_PROFILE_FROM = {
    "learned": "had its profile learned from its agents",
    "counters": "had its profile inferred from counters",
    "remembered": "took the profile of its last run",
    "declared": "declared a new profile",
    "none": "restarted with other ranks, and has no profile yet",
}
_INSTALLED = "routed", "moved", "no longer routed"
_PROPOSED = "with a path proposed", "with another path proposed", "with no path proposed any more"

log = logging.getLogger(__name__)


class Note(NamedTuple):
    """`text` continues a sentence that starts with the job or the link, if there is one."""

    text: str
    job: str | None = None
    link: int | None = None


@dataclass(frozen=True)
class Decision:
    """One replan that had a cause or changed something."""

    at_unix_s: float
    planning_s: float
    causes: tuple[Note, ...]
    more_causes: int
    changes: tuple[Note, ...]
    more_changes: int
    failed: bool
    """The router failed, and the plan stayed as it was."""


class Decisions:
    """The latest decisions, and counts of all of them for the metrics."""

    def __init__(self, fabric: Fabric, installs: bool) -> None:
        """Where no plan `installs`, its paths are only proposed, and no flow is said to move."""
        self._words = _INSTALLED if installs else _PROPOSED
        self.recent: deque[Decision] = deque(maxlen=DECISIONS_KEPT)
        self.cause_counts: Counter[CauseKind] = Counter()
        self.replans = 0
        self.planning_s = 0.0
        self.reason = ""
        """Why the latest replan was made, in words."""
        self._fabric = fabric
        self._before: Snapshot | None = None

    def record(self, replan: Replan, now_unix_s: float) -> None:
        """Its causes are whatever has changed since the replan before it."""
        before, now, self._before = self._before, replan.snapshot, replan.snapshot
        found: list[tuple[CauseKind, Note]]
        if before is None:
            text = f"The controller started, with {counted(len(now.records), 'stored job')}"
            found = [("start", Note(text))]
        else:
            found = [*_link_causes(before, now), *_job_causes(before, now)]
        changes = list(_changes(replan.changes, self._words))
        self.replans += 1
        self.planning_s += replan.planning_s
        self.cause_counts.update(kind for kind, _ in found)
        causes = [note for _, note in found] or [Note("The plan was reviewed")]
        others = f" (and {counted(len(causes) - 1, 'other cause')})" if causes[1:] else ""
        self.reason = self._sentence(causes[0]) + others
        if not found and not changes:
            return
        decision = Decision(
            now_unix_s, replan.planning_s, *_some(causes), *_some(changes), replan.failed
        )
        self.recent.append(decision)
        for change in decision.changes:
            log.info("%s: %s", self.reason, self._sentence(change), extra={"job": change.job})

    def _sentence(self, note: Note) -> str:
        if note.link is not None:
            return f"link {self._fabric.links[note.link]} {note.text}"
        return note.text if note.job is None else f"job {note.job!r} {note.text}"


def _some(notes: list[Note]) -> tuple[tuple[Note, ...], int]:
    return tuple(islice(notes, NOTES_KEPT)), max(0, len(notes) - NOTES_KEPT)


def link_state(why: str) -> str:
    """Why a link is out of use, to follow "is". It is the jobs that are healed, not the link."""
    word, colon, evidence = why.partition(":")
    return f"kept out of use{colon}{evidence}" if word == "healed" else why


def _link_causes(before: Snapshot, now: Snapshot) -> Iterator[tuple[CauseKind, Note]]:
    for link, why in sorted(now.down.items() - before.down.items()):
        kind = _OUT_BY_CHOICE.get(why.partition(":")[0], "link_down")
        yield kind, Note(f"is {link_state(why)}", link=link)
    for link in sorted(before.down.keys() - now.down.keys()):
        yield "link_back", Note("is back in use", link=link)
    for link, rate_bps in sorted(now.usable_bps.items() - before.usable_bps.items()):
        yield "link_slow", Note(f"has only {format_rate(rate_bps)} for jobs", link=link)
    for link in sorted(before.usable_bps.keys() - now.usable_bps.keys()):
        yield "link_back", Note("counts at its full rate again", link=link)


def _job_causes(before: Snapshot, now: Snapshot) -> Iterator[tuple[CauseKind, Note]]:
    for name, was in before.records.items():
        if name not in now.records or now.records[name].nonce != was.nonce:
            yield "job_ended", Note("ended", name)
    for name, record in now.records.items():
        old, job = before.records.get(name), record.job
        if old is None or old.nonce != record.nonce:
            yield "job_arrived", Note(f"arrived with {counted(job.profile.ranks, 'rank')}", name)
        elif old is record:
            continue
        elif old.job.profile != job.profile:
            yield "profile", Note(_PROFILE_FROM[record.source], name)
        elif old.job.hosts != job.hosts:
            yield "job_changed", Note(f"now runs on {counted(len(set(job.hosts)), 'host')}", name)
        elif old.has_agents != record.has_agents:
            yield "job_changed", Note("was joined by its agents", name)
        elif old.mismatches != record.mismatches:
            yield "profile", Note("was seen to send other traffic than was planned for", name)
        elif old.job != job:
            yield "job_changed", Note("changed its steering, pacing or weight", name)
    for name, connections in now.connections.items():
        if before.connections.get(name, connections) is not connections:
            yield "job_changed", Note("opened, closed or stopped using connections", name)
    for name in sorted(now.unpaced - before.unpaced):
        yield "pacing_withdrawn", Note("missed its slots, so its pacing was withdrawn", name)


def _changes(changes: Mapping[str, JobChange], words: Sequence[str]) -> Iterator[Note]:
    for job, change in changes.items():
        counts = zip((change.routed, change.moved, change.dropped), words, strict=True)
        parts = [f"{counted(n, 'flow')} {what}" for n, what in counts if n]
        if change.slot and change.slot != change.old_slot:
            parts.append("a new slot")
        elif change.old_slot and not change.slot:
            parts.append("no slot any more")
        if parts:
            yield Note(f"has {', '.join(parts)}", job)
