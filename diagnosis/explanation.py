"""Where a job's time goes, and why its paths were chosen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Literal

from hocket.diagnosis.incidents import GREY_KINDS, RANK_KINDS, Incident, Kind
from hocket.diagnosis.lost_time import Pace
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
    "compute",
    "jitter",
    "neighbour",
    "neighbours",
    "own_traffic",
    "hashing",
    "unexplained",
]


@dataclass(frozen=True)
class Finding:
    """One reason why a job is slow, with about how much it adds to an iteration."""

    cause: Cause | Kind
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
    pace: Pace
    incidents: Sequence[Incident]
    """The open incidents that harm the job."""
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

    jitter_s = baseline_s - case.ideal_s
    of_hosts = list(_hosts(case, jitter_s, floor_s))
    modelled = list(_slow_links(case, alone_s))
    if (own_s := alone_s - baseline_s - _cost_s(modelled)) > floor_s:
        modelled += _own_traffic(case, own_s)
    if predicted_s - alone_s > floor_s:
        modelled += _neighbours(case, neighbours, predicted_s, alone_s, floor_s)
    findings = _fitted(case, of_hosts, modelled, floor_s)
    return predicted_s, sorted(findings, key=lambda finding: -finding.cost_s)


def _cost_s(findings: Sequence[Finding]) -> float:
    return sum(finding.cost_s for finding in findings)


def _fitted(
    case: Case, of_hosts: list[Finding], modelled: list[Finding], floor_s: float
) -> list[Finding]:
    """Make the costs add up to the measured delay. What was measured goes before the model."""
    blamed = {
        link_of(each.channel)
        for each in modelled
        if each.cause == "slow_link" and each.channel is not None
    }
    grey = [
        Finding(each.kind, 0.0, each.summary, 2 * link)
        for each in case.incidents
        if each.kind in GREY_KINDS and each.link and not each.is_avoided
        for link in [link_of(case.declared.channel_at(each.link.a, each.link.a_port) or 0)]
        if link not in blamed
    ]
    if case.pace.measured_s is None:
        return [*of_hosts, *modelled, *grey]
    rest_s, fitted = max(0.0, case.pace.measured_s - case.ideal_s), list[Finding]()
    for findings in of_hosts, modelled:
        scale = min(1.0, rest_s / (_cost_s(findings) or 1.0))
        fitted += (replace(each, cost_s=each.cost_s * scale) for each in findings)
        rest_s -= scale * _cost_s(findings)
    if grey:
        return fitted + [replace(each, cost_s=rest_s / len(grey)) for each in grey]
    if rest_s > (floor_s if _cost_s(fitted) else _UNEXPLAINED * case.ideal_s):
        fitted.append(Finding("unexplained", rest_s, "no evidence accounts for this"))
    return fitted


def _cut_off(case: Case) -> Finding:
    for rank, host in enumerate(case.job.hosts):
        if not case.fabric.is_plugged(host):
            summary = f"rank {rank} is cut off: {host} has no link in use"
            return Finding("cut_off", 0.0, summary, case.fabric.outgoing[host][0], rank=rank)
    return Finding("cut_off", 0.0, "no path is left between some of its hosts")


def _phase_name(burst: Burst) -> str:
    return f"phase {burst.phase} ({burst.kind})"


def _hosts(case: Case, jitter_s: float, floor_s: float) -> Iterator[Finding]:
    blameless, delays = "the network is not at fault", case.pace.delays
    for rank, cost_s, cause in delays:
        is_named = rank is not None and rank < len(case.job.hosts)
        who = f"rank {rank} on {case.job.hosts[rank or 0]}" if is_named else "one rank or another"
        summary = {
            "late_rank": f"{who} computes longer than its peers, who wait for it",
            "host_pauses": f"{who} pauses now and then, and its peers wait",
            "uneven_batches": "the ranks' work is uneven, and all wait for the slowest",
        }[cause]
        yield Finding(cause, cost_s, f"{summary}; {blameless}", rank=rank if is_named else None)
    if jitter_s > floor_s and all(each.cause == "late_rank" for each in delays):
        summary = f"its compute times vary, and all wait for the slowest; {blameless}"
        yield Finding("jitter", jitter_s, summary)
    rest_s = case.pace.extra_compute_s(case.job) - sum(each.cost_s for each in delays) - jitter_s
    if rest_s > max(floor_s, _UNEXPLAINED * case.ideal_s):
        yield Finding(
            "compute", rest_s, f"its ranks compute longer than its profile says; {blameless}"
        )


def _overrun_s(case: Case, channel: int, burst: Burst) -> float:
    return case.busy_s(channel, burst) - (burst.ended_s - burst.began_s)


def _slow_links(case: Case, alone_s: float) -> Iterator[Finding]:
    """Each is charged what mending it would save the job, if it ran alone."""
    edges = {edge for host in case.job.hosts for edge in case.fabric.edges_of(host)}
    for link, rate_bps in case.slow_bps.items():
        crossing = [(c, burst) for c, burst in case.own_bursts() if link_of(c) == link]
        cable = case.fabric.links[link]
        summary = f"link {case.fabric.link_label(link)} runs at only {format_rate(rate_bps)}"
        if crossing:
            channel, burst = max(crossing, key=lambda item: _overrun_s(case, *item))
            summary += f", which holds up {_phase_name(burst)}"
            mended = case.fabric.with_rates({link: case.declared.links[link].rate_bps})
            cost_s = max(
                0.0, alone_s - replace(case, fabric=mended).predict(set(), {})[case.job.name]
            )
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
    summary = (
        f"in {_phase_name(burst)} its own flows need more than the "
        f"{format_rate(case.fabric.channels[channel].rate_bps)} of {case.hop(channel)}"
    )
    yield Finding(
        "own_traffic", cost_s, summary + _dead_links(case, channel), channel, phase=burst.phase
    )


def _dead_links(case: Case, channel: int) -> str:
    """The links out of use that would have shared a channel's load, as the end of a sentence."""
    fabric, (src, _, dst, *_) = case.fabric, case.fabric.channels[channel]
    tiers = sorted((fabric.heights[src], fabric.heights[dst]))
    dead = [
        fabric.link_label(link)
        for link in sorted(fabric.down & fabric.links_above(case.job.hosts))
        if sorted(fabric.heights[end] for end in (fabric.links[link].a, fabric.links[link].b))
        == tiers
    ]
    if (more := len(dead) - _MOST_OF_A_KIND) > 0:
        dead[_MOST_OF_A_KIND:] = [f"{more:,} more"]
    return (
        f", while {' and '.join(dead)} {'is' if len(dead) == 1 else 'are'} out of use"
        if dead
        else ""
    )


def _neighbours(
    case: Case, neighbours: set[str], predicted_s: float, alone_s: float, floor_s: float
) -> Iterator[Finding]:
    """Name the worst meeting with each neighbour, and charge it what its removal would save."""
    worst: dict[str, tuple[float, float, int, Burst, Burst]] = {}
    # Two flows can meet alike on several links, and the busiest of those holds them up.
    load = cache(case.load)
    for channel, own in case.own_bursts():
        for other in case.usage[channel]:
            if other.job != own.job:
                overlap_s = case.busy_s(channel, own) * case.busy_s(channel, other) / other.period_s
                meeting = (overlap_s, load(channel), channel, own, other)
                worst[other.job] = max(worst.get(other.job, meeting), meeting)
    saved_s = {
        neighbour: max(0.0, predicted_s - case.predict(neighbours - {neighbour}, {})[case.job.name])
        for neighbour in sorted(worst, key=worst.__getitem__, reverse=True)[:_MOST_OF_A_KIND]
    }
    # Savings overlap where either of two neighbours alone would do little harm.
    scale = min(1.0, (predicted_s - alone_s) / (sum(saved_s.values()) or 1.0))
    for neighbour, cost_s in saved_s.items():
        *_, channel, own, theirs = worst[neighbour]
        summary = (
            f"{_phase_name(own)} shares {case.hop(channel)} with "
            f"{_phase_name(theirs)} of job {neighbour!r}{_dead_links(case, channel)}"
        )
        yield Finding("neighbour", cost_s * scale, summary, channel, neighbour, own.phase)
    if (rest_s := predicted_s - alone_s - sum(saved_s.values())) > floor_s:
        summary = (
            f"its {len(neighbours)} neighbours cost this together, and no one's removal saves it"
        )
        yield Finding("neighbours", rest_s, summary)
    elif (more := len(worst) - len(saved_s)) > 0:
        yield Finding("neighbours", 0.0, f"it meets {more:,} more of its neighbours less often")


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
    times_s = case.pace.measured_s, predicted_s, case.ideal_s
    return Explanation(*times_s, tuple(findings), candidates, tuple(options))


def with_stall(
    told: Explanation, stalled_s: float | None, incidents: Sequence[Incident]
) -> Explanation:
    """Put first what has stopped the job, and add the incidents that no finding stands for."""
    said = {finding.cause for finding in told.findings}
    untold = [
        Finding(each.kind, 0.0, each.summary, rank=each.ranks[0] if each.ranks else None)
        for each in incidents
        if each.kind in (*RANK_KINDS, *GREY_KINDS) and each.kind not in said
    ]
    if not stalled_s:
        return replace(told, findings=(*told.findings, *untold))
    stall = Finding("stalled", 0.0, f"it has made no progress for {format_seconds(stalled_s)}")
    return replace(told, findings=(stall, *untold, *told.findings))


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
