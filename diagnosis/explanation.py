"""Where a job's time goes, and why its paths were chosen."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Literal

from hocket.diagnosis.usage import Burst, Usage
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate, format_seconds
from hocket.routing.plan import Flow, PathShare, Plan, Route
from hocket.routing.predict import baseline_seconds, predict_seconds
from hocket.topology.fabric import Fabric, Path, link_of
from hocket.topology.paths import Paths
from hocket.traffic.job import Job

_WORTH_SAYING = 0.03
_UNEXPLAINED = 0.15
_MOST_OF_A_KIND = 3
_CANDIDATES_SEEN = 256


Cause = Literal[
    "stalled",
    "cut_off",
    "host_timed",
    "late_rank",
    "jitter",
    "slow_link",
    "neighbour",
    "own_traffic",
    "hashing",
    "unexplained",
]


@dataclass(frozen=True)
class Finding:
    """One reason why a job is slow, with about how much it adds to an iteration."""

    cause: Cause
    cost_s: float
    summary: str
    channel: int | None = None
    neighbour: str = ""
    phase: int | None = None
    rank: int | None = None


TOO_FINE = Finding(
    "hashing", 0.0, "its traffic is too fine to pin or to model, so it is left to hashing"
)


@dataclass(frozen=True)
class Case:
    """All that a diagnosis reads. `fabric` has the faults and rates that the router counts on."""

    declared: Fabric
    fabric: Fabric
    job: Job
    jobs: Mapping[str, Job]
    plan: Plan
    usage: Usage
    ideal_s: float
    measured_s: float | None
    lateness_s: Mapping[int, float]
    slow_bps: Mapping[int, float]

    def own_bursts(self) -> Iterator[tuple[int, Burst]]:
        for channel, bursts in self.usage.items():
            yield from ((channel, burst) for burst in bursts if burst.job == self.job.name)

    def busy_s(self, channel: int, burst: Burst) -> float:
        return 8 * burst.size_bytes / self.fabric.channels[channel].rate_bps

    def load(self, channel: int) -> float:
        """The share of its time that a channel needs, with every job at its ideal pace."""
        bursts = self.usage.get(channel, ())
        return sum(self.busy_s(channel, burst) / burst.period_s for burst in bursts)

    def predict(self, others: set[str], changed: Mapping[Flow, Route]) -> dict[str, float]:
        """Predict iteration times with only these other jobs running, and these routes changed.

        A job that is cut off is left out.
        """
        names = others | {self.job.name}
        routes = {flow: route for flow, route in self.plan.routes.items() if flow.job in names}
        pacing = {job: slot for job, slot in self.plan.pacing.items() if others and job in names}
        jobs = [self.jobs[name] for name in sorted(names)]
        seconds = predict_seconds(self.fabric, jobs, Plan(routes | dict(changed), pacing))
        return {job: each for job, each in seconds.items() if math.isfinite(each)}

    def jobs_on(self, channels: set[int]) -> set[str]:
        sharing = {burst.job for channel in channels for burst in self.usage.get(channel, ())}
        return sharing - {self.job.name}

    def hop(self, channel: int) -> str:
        return f"{self.fabric.channels[channel].src} > {self.fabric.channels[channel].dst}"


def diagnose(case: Case) -> tuple[float | None, list[Finding]]:
    """Predict the iteration time, and list the findings, dearest first.

    A job that is cut off has no iteration time, and nothing else is worth saying of it. Nor
    is anything known of a job whose profile has only its hosts' times.
    """
    name = case.job.name
    alone_s = case.predict(set(), {}).get(name)
    if alone_s is None:
        return None, [_cut_off(case)]
    if case.job.profile.host_timed:
        summary = "its agents cannot tell its compute from its waits, so no link or rank is blamed"
        return None, [Finding("host_timed", 0.0, summary)]
    neighbours = case.jobs_on({channel for channel, _ in case.own_bursts()})
    predicted_s = case.predict(neighbours, {})[name] if neighbours else alone_s
    floor_s = _WORTH_SAYING * case.ideal_s
    # The declared fabric is meant here, so that a host's slow link does not pass for jitter.
    baseline_s = baseline_seconds(case.declared, case.job)

    findings = list(islice(_late_ranks(case, floor_s), _MOST_OF_A_KIND))
    explained_s = predicted_s + max((finding.cost_s for finding in findings), default=0.0)
    findings += _slow_links(case)
    if baseline_s - case.ideal_s > floor_s:
        summary = (
            "its compute times vary, and all wait for the slowest; the network is not at fault"
        )
        findings.append(Finding("jitter", baseline_s - case.ideal_s, summary))
    if alone_s - baseline_s > floor_s:
        findings += _own_traffic(case, alone_s - baseline_s)
    if predicted_s - alone_s > floor_s:
        findings += _collisions(case, predicted_s - alone_s)
    if (rest_s := (case.measured_s or 0) - explained_s) > _UNEXPLAINED * explained_s:
        summary = "more than the model accounts for: look for background traffic or slow senders"
        findings.append(Finding("unexplained", rest_s, summary))
    return predicted_s, sorted(findings, key=lambda finding: -finding.cost_s)


def _cut_off(case: Case) -> Finding:
    for rank, host in enumerate(case.job.hosts):
        if not case.fabric.is_plugged(host):
            summary = f"rank {rank} is cut off: {host} has no link in use"
            return Finding("cut_off", 0.0, summary, case.fabric.outgoing[host][0], rank=rank)
    return Finding("cut_off", 0.0, "no path is left between some of its hosts")


def _phase_name(burst: Burst) -> str:
    return f"phase {burst.phase} ({burst.kind})"


def _late_ranks(case: Case, floor_s: float) -> Iterator[Finding]:
    for rank, late_s in sorted(case.lateness_s.items(), key=lambda item: -item[1]):
        if late_s > floor_s:
            summary = (
                f"rank {rank} on {case.job.hosts[rank]} computes {format_seconds(late_s)} longer "
                "than its peers, who wait for it; the network is not at fault"
            )
            yield Finding("late_rank", late_s, summary, rank=rank)


def _overrun_s(case: Case, channel: int, burst: Burst) -> float:
    return case.busy_s(channel, burst) - (burst.ended_s - burst.began_s)


def _slow_links(case: Case) -> Iterator[Finding]:
    edges = {edge for host in case.job.hosts for edge in case.fabric.edges_of(host)}
    for link, rate_bps in case.slow_bps.items():
        crossing = [(c, burst) for c, burst in case.own_bursts() if link_of(c) == link]
        cable = case.fabric.links[link]
        summary = f"link {cable.a} - {cable.b} runs at only {format_rate(rate_bps)}"
        if crossing:
            channel, burst = max(crossing, key=lambda item: _overrun_s(case, *item))
            summary += f", which holds up {_phase_name(burst)}"
            cost_s = max(0.0, _overrun_s(case, channel, burst))
            yield Finding("slow_link", cost_s, summary, channel, phase=burst.phase)
        elif edges & {cable.a, cable.b} or not {cable.a, cable.b} & case.fabric.hosts_at.keys():
            yield Finding("slow_link", 0.0, f"{summary}; this job's paths avoid it", 2 * link)


def _own_traffic(case: Case, cost_s: float) -> Iterator[Finding]:
    """A link is named only where the job's routes really give it more than it can carry."""
    worst = max(case.own_bursts(), key=lambda item: _overrun_s(case, *item), default=None)
    if worst is None or _overrun_s(case, *worst) <= 0:
        summary = "flows that are left to the switches' hashing are predicted to collide"
        yield Finding("hashing", cost_s, summary)
        return
    channel, burst = worst
    if link_of(channel) not in case.slow_bps:
        summary = (
            f"in {_phase_name(burst)} its own flows need more than the "
            f"{format_rate(case.fabric.channels[channel].rate_bps)} of {case.hop(channel)}"
        )
        yield Finding("own_traffic", cost_s, summary, channel, phase=burst.phase)


def _collisions(case: Case, cost_s: float) -> Iterator[Finding]:
    """Name the worst meeting with each neighbour, and divide the cost by how long each lasts."""
    worst: dict[str, tuple[float, float, int, Burst, Burst]] = {}
    # Two flows can meet alike on several links, and the busiest of those holds them up.
    load = cache(case.load)
    for channel, own in case.own_bursts():
        for other in case.usage[channel]:
            if other.job != own.job:
                overlap_s = case.busy_s(channel, own) * case.busy_s(channel, other) / other.period_s
                meeting = (overlap_s, load(channel), channel, own, other)
                worst[other.job] = max(worst.get(other.job, meeting), meeting)
    total_s = sum(meeting[0] for meeting in worst.values())
    for neighbour in sorted(worst, key=worst.__getitem__, reverse=True)[:_MOST_OF_A_KIND]:
        overlap_s, _, channel, own, theirs = worst[neighbour]
        summary = (
            f"{_phase_name(own)} shares {case.hop(channel)} with "
            f"{_phase_name(theirs)} of job {neighbour!r}"
        )
        share_s = cost_s * overlap_s / total_s
        yield Finding("neighbour", share_s, summary, channel, neighbour, own.phase)


@dataclass(frozen=True)
class Option:
    """A way for one flow, and the predicted iteration times of its job and its neighbours."""

    route: Route
    seconds: Mapping[str, float]


def weigh_paths(case: Case, flow: Flow) -> tuple[int, list[Option]]:
    """Count a flow's candidate paths, and weigh its own route and its least used rivals."""
    route = case.plan.routes[flow]
    candidates = list(islice(Paths(case.fabric).between(flow.src, flow.dst), _CANDIDATES_SEEN))

    def strain(path: Path) -> float:
        return max(map(case.load, path[1:-1] or path))

    rivals = [(PathShare(path, 1.0),) for path in sorted(candidates, key=strain)]
    routes = [route, *islice((rival for rival in rivals if rival != tuple(route)), _MOST_OF_A_KIND)]
    channels = {hop for option in routes for part in option for hop in part.path}
    others = case.jobs_on(channels | {channel for channel, _ in case.own_bursts()})
    return len(candidates), [Option(way, case.predict(others, {flow: way})) for way in routes]


@dataclass(frozen=True)
class Explanation:
    """A job's iteration times, each None where it is unknown, and the reasons for them."""

    measured_s: float | None = None
    predicted_s: float | None = None
    ideal_s: float | None = None
    findings: tuple[Finding, ...] = ()
    candidates: int = 0
    options: tuple[Option, ...] = ()


def explain(case: Case, ends: tuple[str, str] | None) -> Explanation:
    """Diagnose a job, and weigh the paths of one flow: by default, one on the worst link."""
    predicted_s, findings = diagnose(case)
    flow = _flow_in_question(case, ends, findings) if predicted_s is not None else None
    candidates, options = weigh_paths(case, flow) if flow else (0, [])
    times_s = case.measured_s, predicted_s, case.ideal_s
    return Explanation(*times_s, tuple(findings), candidates, tuple(options))


def with_stall(told: Explanation, stalled_s: float | None) -> Explanation:
    if not stalled_s:
        return told
    summary = f"it has made no progress for {format_seconds(stalled_s)}"
    return replace(told, findings=(Finding("stalled", 0.0, summary), *told.findings))


def _flow_in_question(
    case: Case, ends: tuple[str, str] | None, findings: list[Finding]
) -> Flow | None:
    routes = {flow: route for flow, route in case.plan.routes.items() if flow.job == case.job.name}
    if ends:
        flow = Flow(case.job.name, *ends)
        if flow not in routes:
            raise InputError(f"job {flow.job!r} has no path from {flow.src!r} to {flow.dst!r}")
        return flow
    worst = next((finding.channel for finding in findings if finding.channel is not None), None)
    return max(
        routes,
        key=lambda flow: max((worst in path, len(path)) for path, _ in routes[flow]),
        default=None,
    )
