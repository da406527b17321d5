"""The fabric and its jobs at one past moment, rebuilt for the code that explains the present."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from hocket.controller.status.history.database import CHANNELS_A_BLOCK
from hocket.controller.status.history.encoding import (
    unpack_hosts_part,
    unpack_incident,
    unpack_routed,
    uses_any,
)
from hocket.controller.status.history.entries import LinkFault, RoutedJob, plan_of, with_faults
from hocket.controller.status.history.loads import UNKNOWN
from hocket.controller.status.history.reader import JobRun, Reader, Window
from hocket.diagnosis.explanation import TOO_FINE, Case, Explanation, Finding, explain, with_stall
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import fault_kind
from hocket.diagnosis.lost_time import Pace
from hocket.diagnosis.usage import ChannelLoad, Usage, merged, rates_by_job, usage_of
from hocket.routing.plan import Flow, PathShare, Route
from hocket.topology.fabric import link_of

_HOLDS = "spell = ? AND since <= ? AND until > ?"
_JUST_BEFORE_S = 1e-3


class PastState:
    """Reads each thing when it is first needed, so its reader must stay open."""

    def __init__(self, reader: Reader, at: float) -> None:
        self.spell = reader.spell_at(at)
        self.at = min(at, self.spell.until - _JUST_BEFORE_S)
        self.fabric = reader.fabric(self.spell.id)
        self._reader, self._asked_at = reader, at
        self._now = self.spell.id, self.at, self.at

    @cached_property
    def faults(self) -> dict[int, LinkFault]:
        query = f"SELECT link, why, usable_bps, slow_bps FROM faults WHERE {_HOLDS}"
        return {link: LinkFault(*rest) for link, *rest in self._reader.rows(query, *self._now)}

    @cached_property
    def sampled(self) -> Window:
        """The time that the measured loads are means over."""
        query = """SELECT since, until FROM loads
            WHERE until >= ? AND spell = ? ORDER BY until LIMIT 1"""
        if found := self._reader.rows(query, self.at, self.spell.id).fetchone():
            return Window(*found) if found[0] <= self.at else Window(self.at, self.at)
        # A moment after the last sample has that sample's means.
        found = self._reader.rows(query, self.at - self.spell.interval_s, self.spell.id).fetchone()
        return Window(*found) if found else Window(self.at, self.at)

    @property
    def is_sampled(self) -> bool:
        """Whether the sample that covers this moment is written. Until then, answers may change."""
        query = "SELECT until FROM {} WHERE spell = ? ORDER BY until DESC LIMIT 1"
        # Accounts also advance when a job ends, so they count only where no load is read.
        tables = ("loads", "accounts")
        latest = (self._reader.rows(query.format(t), self.spell.id).fetchone() for t in tables)
        (sampled_at,) = next(filter(None, latest), (0.0,))
        return sampled_at >= self._asked_at or self.spell is not self._reader.spells[-1]

    @cached_property
    def measured(self) -> tuple[dict[int, float], dict[int, float]]:
        """The measured and the background rate of each channel whose load is known."""
        measured_bps, background_bps = {}, {}
        query = "SELECT block, background, percents FROM loads WHERE until = ? AND spell = ?"
        for block, taken, percents in self._reader.rows(query, self.sampled.until, self.spell.id):
            background_bps.update(json.loads(taken))
            for channel, percent in enumerate(zlib.decompress(percents), block * CHANNELS_A_BLOCK):
                if percent != UNKNOWN:
                    measured_bps[channel] = percent / 100 * self.fabric.channels[channel].rate_bps
        return measured_bps, background_bps

    def pace(self, run: int) -> Pace:
        query = """SELECT measured_s, stalled_since, lateness, until FROM paces
            WHERE run = ? AND spell = ? AND since <= ? ORDER BY since DESC, id DESC"""
        found = self._reader.rows(query, run, self.spell.id, self.at).fetchone()
        if not found or found[3] < self.at:
            return Pace()
        measured_s, stalled_since, lateness, _ = found
        stalled_s = max(0.0, self.at - stalled_since) if stalled_since else None
        return Pace(measured_s, stalled_s, *unpack_hosts_part(lateness))

    def incidents(self, job: str) -> list[Incident]:
        found = self._reader.rows(f"SELECT body FROM incidents WHERE {_HOLDS}", *self._now)
        return [each for (body,) in found if job in (each := unpack_incident(body)).jobs]

    def routed(self, channels: Collection[int] | None = None) -> dict[int, RoutedJob]:
        """The routed jobs by their runs: all, or those with a path over any of these channels.

        A plan is recorded a moment after the fault that calls for it. Until then it has paths
        over the dead link, which no packet took, so they are left out.
        """
        return {
            run: each._replace(routes=_avoiding(each.routes, self._dead))
            for run, each in self._planned(channels).items()
        }

    @cached_property
    def _dead(self) -> set[int]:
        whys = {link: fault.why for link, fault in self.faults.items() if fault.why}
        return {link for link, why in whys.items() if fault_kind(why) in ("down", "unreached")}

    def _planned(self, channels: Collection[int] | None) -> dict[int, RoutedJob]:
        found = self._reader.rows(
            f"SELECT run, channels, body FROM plans WHERE {_HOLDS}", *self._now
        )
        return {
            run: unpack_routed(body)
            for run, used, body in found
            if channels is None or uses_any(used, channels)
        }

    def loads(self, channels: Sequence[int]) -> list[ChannelLoad]:
        routed, (measured_bps, background_bps) = self.routed(channels), self.measured
        usage = self._usage(routed.values())
        periods_s = {each.job.name: self.pace(run).measured_s for run, each in routed.items()}
        return [
            ChannelLoad(
                channel,
                measured_bps.get(channel),
                rates_by_job(usage, channel, periods_s.get),
                background_bps.get(channel),
                (fault := self.faults.get(link_of(channel), LinkFault())).slow_bps,
                fault.why,
            )
            for channel in channels
        ]

    def explain(
        self, run: JobRun, ends: tuple[str, str] | None
    ) -> tuple[Explanation, RoutedJob | None]:
        """Also give the job as it was routed, if it was."""
        routed, pace = self.routed(), self.pace(run.id)
        own = routed.get(run.id)
        if own is None:
            summary = "it was not routed then: it had no profile, or was still being planned"
            told = Explanation(pace.measured_s, findings=(Finding("hashing", 0.0, summary),))
        elif own.ideal_s is None:
            told = Explanation(pace.measured_s, findings=(TOO_FINE,))
        else:
            told = explain(self._case(own.job.name, routed.values(), pace), ends)
            told = self._with_cuts(told, run.id)
            if own.note:
                told = replace(told, findings=(*told.findings, Finding("hashing", 0.0, own.note)))
        return with_stall(told, pace.stalled_s, self.incidents(run.name)), own

    def _with_cuts(self, told: Explanation, run: int) -> Explanation:
        """A link that has just failed under a job is the cause of what the model cannot place."""
        dead = [channel for link in self._dead for channel in (2 * link, 2 * link + 1)]
        if not (dead and (planned := self._planned(dead).get(run))):
            return told
        crossed = {link_of(hop) for r in planned.routes.values() for path, _ in r for hop in path}
        first, *others = sorted(crossed & self._dead)
        summary = f"link {self.fabric.link_label(first)} is down"
        summary += f", with {len(others):,} more" * bool(others)
        summary += ", and the paths that its flows took instead were not yet known"
        vague = [each for each in told.findings if each.cause in ("hashing", "unexplained")]
        cut = Finding("link_down", sum(each.cost_s for each in vague), summary, 2 * first)
        return replace(told, findings=(cut, *(each for each in told.findings if each not in vague)))

    def _case(self, name: str, routed: Collection[RoutedJob], pace: Pace) -> Case:
        ideal_s = {each.job.name: each.ideal_s for each in routed if each.ideal_s is not None}
        jobs = {each.job.name: each.job for each in routed if each.job.name in ideal_s}
        return Case(
            declared=self.fabric,
            fabric=with_faults(self.fabric, self.faults),
            job=jobs[name],
            jobs=jobs,
            plan=plan_of(routed),
            usage=self._usage(routed),
            ideal_s=ideal_s[name],
            pace=pace,
            incidents=self.incidents(name),
            slow_bps={link: each.slow_bps for link, each in self.faults.items() if each.slow_bps},
        )

    def _usage(self, routed: Collection[RoutedJob]) -> Usage:
        return merged(
            usage_of(self.fabric, each.job, each.routes) for each in routed if each.routes
        )


def _avoiding(routes: Mapping[Flow, Route], dead: set[int]) -> Mapping[Flow, Route]:
    """A flow's other paths take the share of those that are dead. With none left, it is unknown."""
    if not dead:
        return routes
    kept = {}
    for flow, route in routes.items():
        if live := [part for part in route if dead.isdisjoint(map(link_of, part.path))]:
            total = sum(share for _, share in live)
            kept[flow] = tuple(PathShare(path, share / total) for path, share in live)
    return kept
