"""What each open incident costs the jobs that it harms, from how those jobs run."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from hocket.diagnosis.incidents import GREY_KINDS, Cost, Incident, Kind
from hocket.diagnosis.lost_time import Pace
from hocket.formats.units import format_seconds

_HANGS: tuple[Kind, ...] = ("hang", "mismatch")
_CUTS: tuple[Kind, ...] = ("black_hole", "job_cut_off")
_OF_HOSTS: tuple[Kind, ...] = ("late_rank", "host_pauses", "uneven_batches")
_OF_LINKS: tuple[Kind, ...] = (*GREY_KINDS, "link_down", "flapping_link", "miswired_link")
_DETOURED: tuple[Kind, ...] = ("link_down", "flapping_link")
_PRICED = (*_HANGS, *_CUTS, *_OF_HOSTS, *_OF_LINKS, "job_stalled")

_NOISE = 0.03
_SAMPLE_EVERY_S = 2.0
_SAMPLES, _SAMPLES_OF_A_CHANGE = 60, 3
# A fault slows a job before it is found, so the last samples may have it already.
_SUSPECT_S = 10.0


class JobState(NamedTuple):
    """`run` changes when the job's earlier pace no longer says anything of it."""

    run: object
    gpus: int
    pace: Pace
    ideal_s: float | None
    overdue_s: float | None = None
    """How long ago its last step was, if the next is overdue. Its pace then says nothing of now."""


class CostMeter:
    """Remembers how each job ran while nothing harmed it, which is what a delay is measured by."""

    def __init__(self) -> None:
        self._calm: dict[str, deque[tuple[float, float]]] = {}
        self._jobs: Mapping[str, JobState] = {}
        self._new_runs: set[str] = set()
        self._harms = defaultdict[str, Counter[Kind]](Counter)
        self._now: float | None = None
        self._elapsed_s = 0.0

    def observe(
        self, jobs: Mapping[str, JobState], incidents: Sequence[Incident], now_unix_s: float
    ) -> None:
        """Begin a round, in which `costs` is then asked once for each open incident."""
        self._elapsed_s = max(0.0, now_unix_s - (self._now or now_unix_s))
        runs = {name: job.run for name, job in self._jobs.items()}
        self._new_runs = {name for name, job in jobs.items() if runs.get(name) != job.run}
        self._jobs, self._now = jobs, now_unix_s
        self._harms.clear()
        for incident in incidents:
            for name in incident.jobs if incident.kind in _PRICED else ():
                self._harms[name][_acts_as(incident)] += 1
        lasting = jobs.keys() - self._new_runs
        self._calm = {name: samples for name, samples in self._calm.items() if name in lasting}
        for name, job in jobs.items():
            if job.pace.measured_s and name not in self._harms:
                samples = self._calm.setdefault(name, deque(maxlen=_SAMPLES))
                if not samples or now_unix_s - samples[-1][0] >= _SAMPLE_EVERY_S:
                    samples.append((now_unix_s, job.pace.measured_s - _hosts_s(job.pace)))

    def costs(self, incident: Incident) -> tuple[Cost, ...]:
        """The dearest come first. A job that has ended keeps what it had lost."""
        if incident.kind not in _PRICED:
            return ()
        costs = {each.job: replace(each, delay_s=None, is_stopped=False) for each in incident.costs}
        for name in incident.jobs:
            if job := self._jobs.get(name):
                cost = costs.get(name, Cost(name))
                if name in self._new_runs:
                    cost = replace(cost, usual_s=None, worst_delay_s=0.0)
                costs[name] = self._charged(cost, incident, job)
        return tuple(sorted(costs.values(), key=lambda each: (-each.lost_gpu_s, each.job)))

    def slowed_since(self, incident: Incident) -> list[Cost]:
        """The jobs that nothing is known to harm, and that have slowed since a link was lost.

        Each has its usual pace. There are none once the samples from before the fault have gone.
        """
        before_s = (incident.began_unix_s or 0.0) - _SUSPECT_S
        if _acts_as(incident) not in _DETOURED:
            return []
        slowed = []
        for name, samples in self._calm.items():
            if samples[0][0] > before_s or name in self._harms:
                continue
            earlier = [seconds for at, seconds in samples if at <= before_s]
            later = [seconds for _, seconds in samples][len(earlier) :]
            is_known = min(len(earlier), len(later)) >= _SAMPLES_OF_A_CHANGE
            if is_known and min(later[-_SAMPLES_OF_A_CHANGE:]) > (1 + _NOISE) * max(earlier):
                slowed.append(Cost(name, "measured", median(earlier)))
        return slowed

    def stopped_with(self, incident: Incident) -> list[Cost]:
        """The jobs that stalled as a black hole opened, and for which nothing else accounts."""
        if _acts_as(incident) != "black_hole":
            return []
        open_s = (self._now or 0.0) - (incident.began_unix_s or 0.0)
        return [
            Cost(name)
            for name, job in self._jobs.items()
            if job.pace.stalled_s
            and not self._harms.get(name, {}).keys() & {*_HANGS, *_CUTS}
            and abs(job.pace.stalled_s - open_s) <= _SUSPECT_S + (job.ideal_s or 0.0)
        ]

    def _charged(self, cost: Cost, incident: Incident, job: JobState) -> Cost:
        harms, still_s = self._harms[cost.job], job.pace.stalled_s or job.overdue_s or 0.0
        if incident.kind in _OF_HOSTS:
            still_s = job.pace.stalled_s or 0.0  # The pauses that it names are in the mean.
        if not (still_s or harms.keys() & _HANGS):
            return self._delayed(cost, incident, job)
        # A stop goes to the most exact of the causes that the job has, and to the stall itself.
        blamed = next((kinds for kinds in (_HANGS, _CUTS) if harms.keys() & kinds), ())
        if incident.kind == "job_stalled":
            blamed += (incident.kind,)
        if _acts_as(incident) not in blamed:
            return cost
        stopped_s = max(cost.stopped_s + self._elapsed_s, still_s)
        return replace(
            cost,
            basis="modelled" if cost.basis == "modelled" else "measured",
            is_stopped=True,
            stopped_s=stopped_s,
            lost_gpu_s=cost.lost_gpu_s + job.gpus * (stopped_s - cost.stopped_s),
            is_shared=cost.is_shared or sum(harms[kind] for kind in blamed) > 1,
        )

    def _delayed(self, cost: Cost, incident: Incident, job: JobState) -> Cost:
        if not (measured_s := job.pace.measured_s):
            return cost
        if incident.kind in _OF_HOSTS:
            delay_s = _hosts_s(job.pace, incident)
            if not delay_s:
                return cost
            cost = replace(cost, basis="measured", usual_s=measured_s - delay_s)
        elif incident.kind in _OF_LINKS:
            cost = cost if cost.usual_s else self._with_usual_pace(cost, job)
            if not cost.usual_s:
                return cost
            delay_s = measured_s - _hosts_s(job.pace) - cost.usual_s
            delay_s = delay_s if delay_s > _NOISE * cost.usual_s else 0.0
            if delay_s and sum(self._harms[cost.job][kind] for kind in _OF_LINKS) > 1:
                cost = replace(cost, is_shared=True)
        else:
            return cost
        return replace(
            cost,
            delay_s=delay_s,
            worst_delay_s=max(cost.worst_delay_s, delay_s),
            lost_gpu_s=cost.lost_gpu_s + job.gpus * self._elapsed_s * delay_s / measured_s,
        )

    def _with_usual_pace(self, cost: Cost, job: JobState) -> Cost:
        samples = self._calm.get(cost.job, deque())
        if earlier := [seconds for at, seconds in samples if at <= samples[-1][0] - _SUSPECT_S]:
            return replace(cost, basis="measured", usual_s=median(earlier))
        return replace(cost, basis="modelled", usual_s=job.ideal_s) if job.ideal_s else cost


def _acts_as(incident: Incident) -> Kind:
    """A link that traffic is kept off stops no job, and costs what a missing link does."""
    return "link_down" if incident.is_avoided else incident.kind


def _hosts_s(pace: Pace, incident: Incident | None = None) -> float:
    """What the hosts add to an iteration: all of it, or the part that an incident names."""
    return sum(
        cost_s
        for rank, cost_s, cause in pace.delays
        if incident is None or (cause == incident.kind and rank in (None, *incident.ranks))
    )


def all_costs(incident: Incident) -> Iterator[Cost]:
    """One for each harmed job, the dearest first."""
    yield from incident.costs
    priced = {each.job for each in incident.costs}
    yield from (Cost(job) for job in incident.jobs if job not in priced)


def describe(cost: Cost, has_ended: bool = False) -> str:
    """A phrase that follows the job's name."""
    if cost.basis == "unknown":
        return "its cost is unknown"
    parts = []
    if cost.stopped_s:
        tense = "" if cost.is_stopped and not has_ended else "was "
        parts.append(f"{tense}stopped for {_duration(cost.stopped_s)}")
    delay_s = None if has_ended else cost.delay_s
    if cost.usual_s and (cost.worst_delay_s or not cost.stopped_s):
        parts.append(_pace(cost, cost.usual_s, delay_s))
    if cost.lost_gpu_s >= 1:
        shared = ", together with other incidents" * cost.is_shared
        parts.append(f"{_gpu_time(cost.lost_gpu_s)} lost{shared}")
    return "; ".join(parts) or "nothing lost so far"


def _pace(cost: Cost, usual_s: float, delay_s: float | None) -> str:
    usual = f"its {'usual' if cost.basis == 'measured' else 'ideal'} {format_seconds(usual_s)}"
    if delay_s:
        now = format_seconds(usual_s + delay_s)
        return f"{now} an iteration, {delay_s / usual_s:.0%} over {usual}"
    if not cost.worst_delay_s:
        return f"not seen slower than {usual} an iteration"
    worst = f"{cost.worst_delay_s / usual_s:.0%}"
    if delay_s is None:
        return f"was up to {worst} over {usual} an iteration"
    return f"back at {usual} an iteration, from {worst} over"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def _gpu_time(gpu_s: float) -> str:
    if gpu_s < 120:
        return f"{gpu_s:.0f} GPU-s"
    return f"{gpu_s / 60:.0f} GPU-minutes" if gpu_s < 7200 else f"{gpu_s / 3600:,.1f} GPU-hours"
