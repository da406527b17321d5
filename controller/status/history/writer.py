"""Turns entries into the rows of one spell. It lives in a worker process."""

import json
import math
import sqlite3
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hocket.controller.status.decisions import link_state
from hocket.controller.status.history import encoding
from hocket.controller.status.history.database import (
    CHANNELS_A_BLOCK,
    OPEN,
    Retention,
    close_open_rows,
    open_to_write,
    prune,
)
from hocket.controller.status.history.encoding import Move
from hocket.controller.status.history.entries import (
    Entry,
    Faults,
    JobEnded,
    JobSeen,
    LinkFault,
    OpenIncidents,
    Readings,
    Reports,
    Routed,
    RoutedJob,
    plan_of,
    with_faults,
)
from hocket.controller.status.history.loads import UNKNOWN, LoadMeans
from hocket.diagnosis.incidents import RANK_KINDS, Incident
from hocket.diagnosis.lost_time import Baseline, Pace, Verdict
from hocket.formats.errors import InputError
from hocket.formats.units import counted, format_rate
from hocket.routing.predict import predict_seconds
from hocket.topology.fabric import Fabric, link_of

_ACCOUNT_DIGITS = 3
_SAME_PACE = 0.005
"""An iteration time that changes by less than this gets no new row."""


@dataclass(frozen=True)
class Opening:
    """What a spell starts with. `caveat` says if recorded paths are not those that traffic took."""

    retention: Retention
    fabric: Fabric
    interval_s: float
    caveat: str
    at: float


@dataclass(frozen=True)
class Written:
    """The GPU-seconds that each running job has lost, where any of its time could be judged."""

    lost_gpu_s: dict[str, float] = field(default_factory=dict)
    fits: bool = True


@dataclass
class _RunningJob:
    """A job that runs, with its open rows."""

    row: int
    name: str
    gpus: int
    counted_until: float
    baseline: Baseline | None = None
    routed: RoutedJob | None = None
    plan_row: int | None = None
    pace: Pace = field(default_factory=Pace)
    pace_row: int | None = None
    account: tuple[int, Verdict, int] | None = None
    """Its latest row of accounts, after that row's GPUs and verdict."""


class Writer:
    """After an error its memory and the file may differ, so it must not be used again."""

    def __init__(self, opening: Opening) -> None:
        self._retention, self._fabric = opening.retention, opening.fabric
        self._is_exact = not opening.caveat
        self._runs: dict[str, _RunningJob] = {}
        self._faults: dict[int, tuple[LinkFault, int]] = {}
        self._incidents: dict[str, tuple[Incident, int]] = {}
        self._predicted_s: dict[str, float] | None = None
        self._loads = LoadMeans(opening.fabric)
        self._began_at = self._sampled_at = at = opening.at
        self._database = open_to_write(opening.retention.path)
        self._inode = opening.retention.path.stat().st_ino
        with self._database:
            close_open_rows(self._database)
            facts = {"interval_s": opening.interval_s, "caveat": opening.caveat}
            self._spell = self._insert("spells", since=at, until=at, **facts)
            self._insert("fabrics", spell=self._spell, body=encoding.pack_fabric(self._fabric))
            self._event(at, "recording", "The controller began to record")
            prune(self._database, self._retention, at)

    def write(self, entries: Iterable[Entry], now: float, is_last: bool) -> Written:
        """Store all of the entries or none."""
        with self._database:
            self._run_sql("UPDATE spells SET until = ? WHERE id = ?", now, self._spell)
            self._check_ownership()
            for entry in entries:
                self._take(entry)
            fits = prune(self._database, self._retention, now)
        totals = "SELECT name, lost_gpu_s FROM runs WHERE until = ? AND judged_gpu_s"
        written = Written(dict(self._run_sql(totals, OPEN)), fits)
        if is_last:
            self._database.close()
        return written

    def _check_ownership(self) -> None:
        path = self._retention.path
        if not path.exists() or path.stat().st_ino != self._inode:
            raise InputError("it was moved or deleted")
        if self._run_sql("SELECT max(id) FROM spells").fetchone()[0] != self._spell:
            raise InputError("another controller writes to it; give each its own --history")

    def _take(self, entry: Entry) -> None:
        match entry:
            case JobSeen():
                self._on_job(entry)
            case JobEnded():
                self._end_job(entry)
            case Faults():
                self._on_faults(entry)
            case OpenIncidents():
                self._on_incidents(entry)
            case Reports():
                for incident in entry.incidents:
                    self._report(incident)
            case Routed():
                if entry.failed:
                    self._event(entry.at, "failure", f"Planning failed: {entry.reason}")
                for name in entry.jobs.keys() & self._runs.keys():
                    self._on_routes(self._runs[name], entry.jobs[name], entry)
            case Readings():
                for name in entry.paces.keys() & self._runs.keys():
                    self._on_pace(self._runs[name], entry.paces[name], entry.at)
                self._on_loads(entry)

    def _on_job(self, seen: JobSeen) -> None:
        at, name, gpus = seen.at, seen.name, seen.gpus
        if run := self._runs.get(name):
            self._on_pace(run, run.pace, at)
            run.gpus = gpus
            state = f"now has {counted(gpus, 'GPU')}" if gpus else "now waits for GPUs"
            self._event(at, "job", f"job {name!r} {state}", run)
        elif known := self._run_sql("SELECT id FROM runs WHERE nonce = ?", seen.nonce).fetchone():
            run = self._runs[name] = _RunningJob(known[0], name, gpus, at)
        else:
            row = self._insert("runs", since=at, nonce=seen.nonce, name=name)
            run = self._runs[name] = _RunningJob(row, name, gpus, at)
            verb = "arrived" if at > self._began_at else "was running"
            state = f"{verb} with {counted(gpus, 'GPU')}" if gpus else "waits for GPUs"
            self._event(at, "job", f"job {name!r} {state}", run)
        update = "UPDATE runs SET until = ?, gpus = coalesce(nullif(?, 0), gpus, 0) WHERE id = ?"
        self._run_sql(update, OPEN, gpus, run.row)

    def _end_job(self, ended: JobEnded) -> None:
        self._on_pace(run := self._runs[ended.name], ended.pace, ended.at)
        del self._runs[ended.name]
        self._predicted_s = None
        self._close("plans", run.plan_row, ended.at)
        self._close("paces", run.pace_row, ended.at)
        self._run_sql("UPDATE runs SET until = ?, ended = 1 WHERE id = ?", ended.at, run.row)
        self._event(ended.at, "job", f"job {run.name!r} ended", run)

    def _on_faults(self, faults: Faults) -> None:
        for link in sorted(self._faults.keys() | faults.links.keys()):
            was, row = self._faults.get(link, (None, None))
            if (fault := faults.links.get(link)) == was:
                continue
            self._close("faults", row, faults.at)
            self._faults.pop(link, None)
            self._predicted_s = None
            if fault:
                row = self._open("faults", faults.at, link=link, **fault._asdict())
                self._faults[link] = fault, row
            text = f"link {self._fabric.links[link]} {_state(fault)}"
            text += ", as recording begins" * (faults.at <= self._began_at)
            self._event(faults.at, "fault" if fault else "recovery", text, link=link)

    def _on_incidents(self, entry: OpenIncidents) -> None:
        at, before, self._incidents = entry.at, self._incidents, {}
        for incident in entry.incidents:
            was, row = before.pop(incident.id, (None, None))
            if not (
                was and row and (was.jobs, was.is_avoided) == (incident.jobs, incident.is_avoided)
            ):
                self._close("incidents", row, at)
                row = self._open("incidents", at, body=encoding.pack_incident(incident))
            if not was:
                self._incident_event(at, incident, incident.summary)
            self._incidents[incident.id] = incident, row
        for incident, row in before.values():
            self._close("incidents", row, at)
            self._incident_event(at, incident, f"{incident.kind} of {incident.component} has ended")

    def _report(self, incident: Incident) -> None:
        self._run_sql(
            "REPLACE INTO reports (since, until, spell, key, body) VALUES (?, ?, ?, ?, ?)",
            *(incident.began_unix_s, incident.ended_unix_s or OPEN, self._spell, incident.key),
            encoding.pack_incident(incident),
        )

    def _incident_event(self, at: float, incident: Incident, text: str) -> None:
        cable = incident.link
        out = self._fabric.channel_at(cable.a, cable.a_port) if cable else None
        job = incident.jobs[0] if incident.kind in RANK_KINDS else None
        # A crash is judged after its last rank has gone, and so often after its run has ended.
        (run,) = self._run_sql("SELECT max(id) FROM runs WHERE name = ?", job).fetchone()
        self._event(at, "incident", text, run=run, link=None if out is None else link_of(out))

    def _on_routes(self, run: _RunningJob, routed: RoutedJob | None, entry: Routed) -> None:
        found = self._run_sql("SELECT body FROM plans WHERE id = ?", run.plan_row).fetchone()
        body = encoding.pack_routed(routed) if routed else None
        if found and found[0] == body:  # Only its connections have changed.
            return
        self._close("plans", run.plan_row, entry.at)
        run.plan_row, run.routed, self._predicted_s = None, routed, None
        if routed is None:
            run.baseline = None
            return
        is_modelled, was = routed.ideal_s is not None, run.baseline
        if not was or (was.job, was.is_modelled) != (routed.job, is_modelled):
            run.baseline = Baseline(self._fabric, routed.job, is_modelled)
        channels = encoding.pack_channels(self._fabric, routed.routes)
        facts = {"run": run.row, "ideal_s": routed.ideal_s, "channels": channels, "body": body}
        run.plan_row = self._open("plans", entry.at, **facts)
        if found and (moves := _moves(encoding.unpack_routed(found[0]), routed)):
            text = f"job {run.name!r} has {_describe(moves, self._is_exact)}: {entry.reason}"
            self._event(entry.at, "moves", text, run, moves=encoding.pack_moves(moves))

    def _on_pace(self, run: _RunningJob, pace: Pace, at: float) -> None:
        """A reading tells of the iterations before it, so it holds from the reading before."""
        since, run.counted_until = run.counted_until, max(at, run.counted_until)
        self._add_to_totals(run, pace, since)
        if run.pace_row and _alike(run.pace, pace):
            return
        if bool(pace.stalled_s) != bool(run.pace.stalled_s):
            text = f"job {run.name!r} is {'stalled' if pace.stalled_s else 'no longer stalled'}"
            self._event(at, "stall", text, run)
        self._close("paces", run.pace_row, since)
        run.pace = pace
        run.pace_row = self._open(
            "paces",
            since,
            run=run.row,
            measured_s=pace.measured_s,
            stalled_since=at - pace.stalled_s if pace.stalled_s else None,
            lateness=encoding.pack_hosts_part(pace),
        )

    def _add_to_totals(self, run: _RunningJob, pace: Pace, since: float) -> None:
        down = frozenset(link for link, (fault, _) in self._faults.items() if fault.why)
        unrouted = Verdict(stalled=float(bool(pace.stalled_s)))
        evidence = (
            down,
            [each for each, _ in self._incidents.values()],
            partial(self._predict_s, run.name),
        )
        verdict = run.baseline.judge(pace, *evidence) if run.baseline else unrouted
        self._add_account(run, verdict, since)
        gpu_s = run.gpus * (run.counted_until - since)
        self._run_sql(
            "UPDATE runs SET gpu_s = gpu_s + ?, judged_gpu_s = judged_gpu_s + ?, "
            "lost_gpu_s = lost_gpu_s + ?, stalled_gpu_s = stalled_gpu_s + ? WHERE id = ?",
            gpu_s,
            *(gpu_s * part for part in verdict),
            run.row,
        )
        if pace.measured_s and run.baseline and run.baseline.iteration_s:
            slowdown = pace.measured_s / run.baseline.iteration_s
            self._run_sql(
                "UPDATE runs SET worst_slowdown = ?, worst_at = ? "
                "WHERE id = ? AND coalesce(worst_slowdown, 0) < ?",
                *(slowdown, max(since, run.counted_until - 1), run.row, slowdown),
            )

    def _add_account(self, run: _RunningJob, verdict: Verdict, since: float) -> None:
        """These rows say when the totals were run up, so that a window can take its part."""
        rounded = Verdict(*(round(part, _ACCOUNT_DIGITS) for part in verdict))
        if run.account and run.account[:2] == (run.gpus, rounded):
            self._close("accounts", run.account[2], run.counted_until)
        else:
            facts = {"spell": self._spell, "run": run.row, "gpus": run.gpus, **rounded._asdict()}
            row = self._insert("accounts", since=since, until=run.counted_until, **facts)
            run.account = run.gpus, rounded, row

    def _predict_s(self, job: str) -> float:
        """The model's iteration time, with every job on its recorded paths."""
        if self._predicted_s is None:
            routed = [r.routed for r in self._runs.values() if r.routed and r.routed.ideal_s]
            faults = {link: fault for link, (fault, _) in self._faults.items()}
            fabric, plan = with_faults(self._fabric, faults), plan_of(routed)
            self._predicted_s = predict_seconds(fabric, [each.job for each in routed], plan)
        return self._predicted_s[job]

    def _on_loads(self, readings: Readings) -> None:
        percents = self._loads.since_last(readings)
        for block, first in enumerate(range(0, len(percents), CHANNELS_A_BLOCK)):
            part = percents[first : first + CHANNELS_A_BLOCK]
            if (part != UNKNOWN).any():
                taken = readings.background_bps.items()
                background = [each for each in taken if each[0] // CHANNELS_A_BLOCK == block]
                self._insert(
                    "loads",
                    since=self._sampled_at,
                    until=readings.at,
                    spell=self._spell,
                    block=block,
                    background=json.dumps(background),
                    percents=zlib.compress(part.tobytes()),
                )
        self._sampled_at = readings.at

    def _event(
        self, at: float, kind: str, text: str, job: _RunningJob | None = None, /, **more: object
    ) -> None:
        facts = {"spell": self._spell, "kind": kind, "text": text, "run": job and job.row}
        self._insert("events", since=at, until=at, **facts | more)

    def _open(self, table: str, at: float, **values: object) -> int:
        return self._insert(table, since=at, until=OPEN, spell=self._spell, **values)

    def _close(self, table: str, row: int | None, at: float) -> None:
        self._run_sql(f"UPDATE {table} SET until = ? WHERE id = ?", at, row)

    def _insert(self, table: str, **values: object) -> int:
        marks = ", ".join("?" * len(values))
        statement = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})"
        return self._run_sql(statement, *values.values()).lastrowid or 0

    def _run_sql(self, statement: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(statement, values)


def _state(fault: LinkFault | None) -> str:
    if fault and fault.why:
        return f"is {link_state(fault.why)}"
    if fault and fault.usable_bps:
        return f"has only {format_rate(fault.usable_bps)} for jobs"
    return "is back in full use"


def _alike(old: Pace, new: Pace) -> bool:
    return (
        bool(old.stalled_s) == bool(new.stalled_s)
        and {each[::2] for each in old.delays} == {each[::2] for each in new.delays}
        and math.isclose(old.measured_s or 0, new.measured_s or 0, rel_tol=_SAME_PACE)
        and abs((old.compute_s or 0) - (new.compute_s or 0)) <= _SAME_PACE * (new.measured_s or 0)
    )


def _moves(old: RoutedJob, new: RoutedJob) -> list[Move]:
    return [
        Move(flow.src, flow.dst, route, after)
        for flow, route in old.routes.items()
        if (after := tuple(new.routes.get(flow, ()))) != route
    ]


def _describe(moves: list[Move], is_exact: bool) -> str:
    """Where switches hash, a flow that has no path on record still has one."""
    dropped = sum(not move.after for move in moves)
    lost = "no longer routed" if is_exact else "no longer on a known path"
    counts = {"moved": len(moves) - dropped, lost: dropped}
    return ", ".join(f"{counted(n, 'flow')} {what}" for what, n in counts.items() if n)
