"""Reading the history's file: its spells, its jobs and its events."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hocket.controller.jobs.registry import UnknownJobError
from hocket.controller.status.history.database import OPEN, NotRecordedError, open_to_read
from hocket.controller.status.history.encoding import (
    Move,
    unpack_fabric,
    unpack_incident,
    unpack_moves,
)
from hocket.diagnosis.incidents import Incident
from hocket.formats.errors import InputError, suggest
from hocket.formats.timestamps import format_timestamp
from hocket.topology.fabric import Fabric, link_of
from hocket.topology.naming import resolve_links

_RUN_COLUMNS = """id, nonce, name, gpus, since, until, ended, gpu_s, judged_gpu_s, lost_gpu_s,
    stalled_gpu_s, worst_slowdown, worst_at"""
_INTERVALS_OF_GRACE = 2


class Window(NamedTuple):
    """From one Unix time to another."""

    since: float = 0.0
    until: float = OPEN / 2


@dataclass(frozen=True)
class Spell:
    """A time of unbroken recording."""

    id: int
    since: float
    until: float
    interval_s: float
    caveat: str


@dataclass(frozen=True)
class JobRun:
    """One job from its arrival to its end. Its totals also cover time that has been pruned."""

    id: int
    nonce: str
    name: str
    gpus: int
    since: float
    until: float
    """Its end, or when it was last seen. It is `OPEN` if the latest write saw it."""
    ended: bool
    gpu_s: float
    judged_gpu_s: float
    """The part of `gpu_s` of which it is known how much the network cost."""
    lost_gpu_s: float
    stalled_gpu_s: float
    worst_slowdown: float | None
    worst_at: float | None

    @property
    def state(self) -> str:
        """It is unknown for a job that went while nothing was recorded."""
        return "ended" if self.ended else "running" if self.until == OPEN else "unknown"


@dataclass(frozen=True)
class Event:
    at: float
    kind: str
    text: str
    job: str | None
    fabric: Fabric
    link: int | None
    moves: list[Move]


class Report(NamedTuple):
    """An incident as it last stood. `until` is its end, or when it was last seen."""

    incident: Incident
    until: float
    state: str
    """It is open, ended, or unknown for one that was open when recording stopped."""


@contextmanager
def reading(path: Path) -> Iterator["Reader"]:
    try:
        with closing(open_to_read(path)) as database:
            yield Reader(database)
    except (sqlite3.Error, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as a history: {error}") from None


class Reader:
    """Sees the file as it was when it was opened."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._fabrics: dict[int, Fabric] = {}
        rows = self.rows("SELECT id, since, until, interval_s, caveat FROM spells ORDER BY id")
        self.spells = [Spell(*row) for row in rows]
        if not self.spells:
            raise NotRecordedError("no history has been written yet")
        self.kept = Window(min(s.since for s in self.spells), max(s.until for s in self.spells))

    def rows(self, query: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(query, values)

    def fabric(self, spell: int) -> Fabric:
        if spell not in self._fabrics:
            (body,) = self.rows("SELECT body FROM fabrics WHERE spell = ?", spell).fetchone()
            self._fabrics[spell] = unpack_fabric(body)
        return self._fabrics[spell]

    def spell_at(self, at: float) -> Spell:
        """The spell that holds a time. The latest also answers for the moments since its write."""
        last = self.spells[-1]
        for spell in reversed(self.spells):
            grace_s = _INTERVALS_OF_GRACE * spell.interval_s if spell is last else 0.0
            if spell.since <= at <= spell.until + grace_s:
                return spell
        if not self.kept.since <= at <= self.kept.until:
            raise NotRecordedError(
                f"the history reaches from {_span(*self.kept)}, and not to {format_timestamp(at)}"
            )
        before = max(spell.until for spell in self.spells if spell.until < at)
        after = min(spell.since for spell in self.spells if spell.since > at)
        raise NotRecordedError(
            f"nothing was recorded from {_span(before, after)}: this controller was stopped, did "
            "not lead, or could not write its history"
        )

    def spells_in(self, window: Window) -> list[Spell]:
        return [s for s in self.spells if s.since <= window.until and s.until >= window.since]

    def runs(self, window: Window, name: str | None = None) -> list[JobRun]:
        """The runs that overlap a window, the latest first. A name that none has had is refused."""
        if name and not self.rows("SELECT 1 FROM runs WHERE name = ?", name).fetchone():
            known = (each for (each,) in self.rows("SELECT DISTINCT name FROM runs"))
            hint = suggest(name[:80], known)
            raise UnknownJobError(f"the history has no job named {name[:80]!r}{hint}")
        query = f"""SELECT {_RUN_COLUMNS} FROM runs WHERE until >= ? AND since <= ?
            AND coalesce(name = ?, 1) ORDER BY since DESC"""
        return [JobRun(*row) for row in self.rows(query, *window, name or None)]

    def within(self, run: JobRun, window: Window) -> JobRun:
        """The run with only the GPU time that falls in a window.

        Time that has no accounts, as it was pruned or is from version 1, is taken as even.
        """
        if window.since <= run.since and min(run.until, self.kept.until) <= window.until:
            return run
        query = "SELECT since, until, gpus, judged, lost, stalled FROM accounts WHERE run = ?"
        rows = np.array(self.rows(query, run.id).fetchall()).reshape(-1, 6)
        rates = rows[:, [2]] * np.insert(rows[:, 3:], 0, 1.0, axis=1)
        inside = np.diff(rows[:, :2].clip(*window))[:, 0] @ rates
        totals = np.array([run.gpu_s, run.judged_gpu_s, run.lost_gpu_s, run.stalled_gpu_s])
        first = rows[:, 0].min(initial=min(run.until, self.kept.until))
        if first > run.since:
            share = np.ptp(np.clip([run.since, first], *window)) / (first - run.since)
            inside += share * np.maximum(0.0, totals - np.diff(rows[:, :2])[:, 0] @ rates)
        gpu_s, judged, lost, stalled = inside.tolist()
        return replace(
            run, gpu_s=gpu_s, judged_gpu_s=judged, lost_gpu_s=lost, stalled_gpu_s=stalled
        )

    def run_at(self, name: str, at: float) -> JobRun:
        runs = self.runs(Window(), name)
        nearest = min(runs, key=lambda run: max(run.since - at, at - run.until))
        if nearest.since <= at <= nearest.until:
            return nearest
        ran = f"from {_span(nearest.since, nearest.until)}"
        if nearest.until == OPEN:
            ran = f"since {format_timestamp(nearest.since)}"
        raise UnknownJobError(f"job {name!r} did not run at {format_timestamp(at)}; it ran {ran}")

    def runs_like(self, text: str) -> list[JobRun]:
        """The latest run of each name that holds this text in any case, the latest first."""
        query = f"""SELECT {_RUN_COLUMNS} FROM runs WHERE id IN
            (SELECT max(id) FROM runs WHERE instr(lower(name), lower(?)) GROUP BY name)
            ORDER BY name = ? COLLATE NOCASE DESC, since DESC"""
        return [JobRun(*row) for row in self.rows(query, text, text)]

    def report(self, key: str) -> Report:
        found = self.rows("SELECT until, body FROM reports WHERE key = ?", key).fetchone()
        if not found:
            reach = _span(*self.kept)
            raise NotRecordedError(f"the history has no such incident; it reaches from {reach}")
        return self._report(*found)

    def reports(self, window: Window, job: str = "", place: Sequence[str] = ()) -> Iterator[Report]:
        """The latest first. With a `place`, only those of its links, or of a node that it names."""
        if job:
            self.runs(window, job)
        links = self.links_named(window, place) if place else {}
        cables = {self.fabric(spell).links[link] for spell in links for link in links[spell]}
        query = """SELECT until, body FROM reports
            WHERE until >= ? AND since <= ? ORDER BY since DESC, id DESC"""
        for row in self.rows(query, *window):
            incident = (report := self._report(*row)).incident
            nodes = {*incident.switches, *incident.hosts}
            is_there = incident.link in cables or (len(place) == 1 and place[0] in nodes)
            if (is_there or not place) and (not job or job in incident.jobs):
                yield report

    def _report(self, until: float, body: bytes) -> Report:
        incident = unpack_incident(body)
        state = "ended" if incident.ended_unix_s else "open" if until == OPEN else "unknown"
        return Report(incident, incident.ended_unix_s or min(until, self.kept.until), state)

    def links_named(self, window: Window, names: Sequence[str]) -> dict[int, set[int]]:
        """The links that names stand for in each spell whose fabric has them."""
        found, refusal = {}, None
        for spell in self.spells_in(window):
            try:
                found[spell.id] = set(resolve_links(self.fabric(spell.id), names))
            except InputError as error:
                refusal = error
        if refusal and not found:
            raise refusal
        return found

    def events(
        self, window: Window, job: str | None = None, place: Sequence[str] = ()
    ) -> Iterator[Event]:
        """The latest first. With a `place`, only its links' faults and the moves on or off them."""
        if job:
            self.runs(window, job)
        links = self.links_named(window, place) if place else {}
        query = """SELECT events.since, kind, text, name, spell, link, moves
            FROM events LEFT JOIN runs ON runs.id = run
            WHERE events.until BETWEEN ? AND ? AND (? IS NULL OR name = ?)
            ORDER BY events.until DESC, events.id DESC"""
        for at, kind, text, name, spell, link, packed in self.rows(query, *window, job, job):
            moves = unpack_moves(packed) if packed else []
            if place:
                wanted = links.get(spell, set())
                moves = [move for move in moves if not wanted.isdisjoint(_links_changed(move))]
                if not moves and link not in wanted:
                    continue
            yield Event(at, kind, text, name, self.fabric(spell), link, moves)


def _span(since: float, until: float) -> str:
    return f"{format_timestamp(since)} to {format_timestamp(until)}"


def _links_changed(move: Move) -> set[int]:
    before, after = (
        {(link_of(hop), share) for path, share in route for hop in path}
        for route in (move.before, move.after)
    )
    return {link for link, _ in before ^ after}
