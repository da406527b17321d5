"""Where a job's time goes, and why its paths were chosen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from hocket.controller.usage import Burst, Usage
from hocket.formats.units import format_rate, format_seconds
from hocket.routing.plan import Flow, PathShare, Plan, Route
from hocket.routing.predict import predict_seconds
from hocket.topology.fabric import Fabric, Path
from hocket.topology.paths import Paths
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective

_WORTH_SAYING = 0.03
_UNEXPLAINED = 0.15
_MOST_OF_A_KIND = 3
_CANDIDATES_SEEN = 256


@dataclass(frozen=True)
class Finding:
    cause: Literal["late_rank", "slow_link", "neighbour", "own_traffic", "unexplained"]
    cost_s: float
    summary: str
    channel: int | None = None
    neighbour: str = ""
    phase: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Case:
    """All that a diagnosis reads. `fabric` has the rates that the router counts on."""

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

    def predict(self, others: set[str], changed: Mapping[Flow, Route]) -> dict[str, float]:
        """Iteration times with only these other jobs running, and these routes changed."""
        names = others | {self.job.name}
        routes = {flow: route for flow, route in self.plan.routes.items() if flow.job in names}
        pacing = {job: slot for job, slot in self.plan.pacing.items() if others and job in names}
        jobs = [self.jobs[name] for name in sorted(names)]
        return predict_seconds(self.fabric, jobs, Plan(routes | dict(changed), pacing))

    def jobs_on(self, channels: set[int]) -> set[str]:
        sharing = {burst.job for channel in channels for burst in self.usage.get(channel, ())}
        return sharing - {self.job.name}

    def hop(self, channel: int) -> str:
        return f"{self.fabric.channels[channel].src} > {self.fabric.channels[channel].dst}"


def diagnose(case: Case) -> tuple[float, list[Finding]]:
    """The predicted iteration time, and the findings, dearest first."""
    name = case.job.name
    alone_s = case.predict(set(), {})[name]
    neighbours = case.jobs_on({channel for channel, _ in case.own_bursts()})
    predicted_s = case.predict(neighbours, {})[name] if neighbours else alone_s
    floor_s = _WORTH_SAYING * case.ideal_s

    findings = list(islice(_late_ranks(case, floor_s), _MOST_OF_A_KIND))
    explained_s = predicted_s + max((finding.cost_s for finding in findings), default=0.0)
    findings += _slow_links(case)
    if alone_s - case.ideal_s > floor_s:
        findings += _own_traffic(case, alone_s - case.ideal_s)
    if predicted_s - alone_s > floor_s:
        findings += _collisions(case, predicted_s - alone_s)
    if (rest_s := (case.measured_s or 0) - explained_s) > _UNEXPLAINED * explained_s:
        summary = "more than the model accounts for: look for background traffic or slow senders"
        findings.append(Finding("unexplained", rest_s, summary))
    return predicted_s, sorted(findings, key=lambda finding: -finding.cost_s)


def _phase_name(job: Job, index: int) -> str:
    phase = job.profile.phases[index]
    return f"phase {index} ({phase.kind if isinstance(phase, Collective) else 'traffic'})"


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
    edges = set(map(case.fabric.edge_of, case.job.hosts))
    for link, rate_bps in case.slow_bps.items():
        crossing = [(c, burst) for c, burst in case.own_bursts() if c // 2 == link]
        cable = case.fabric.links[link]
        summary = f"link {cable.a} - {cable.b} runs at only {format_rate(rate_bps)}"
        if crossing:
            channel, burst = max(crossing, key=lambda item: _overrun_s(case, *item))
            summary += f", which holds up {_phase_name(case.job, burst.phase)}"
            cost_s = max(0.0, _overrun_s(case, channel, burst))
            yield Finding("slow_link", cost_s, summary, channel, phase=burst.phase)
        elif edges & {cable.a, cable.b} or not {cable.a, cable.b} & case.fabric.hosts_at.keys():
            yield Finding("slow_link", 0.0, f"{summary}; this job's paths avoid it", 2 * link)


def _own_traffic(case: Case, cost_s: float) -> Iterator[Finding]:
    channel, burst = max(case.own_bursts(), key=lambda item: _overrun_s(case, *item))
    if channel // 2 not in case.slow_bps:
        summary = (
            f"in {_phase_name(case.job, burst.phase)} its own flows need more than the "
            f"{format_rate(case.fabric.channels[channel].rate_bps)} of {case.hop(channel)}"
        )
        yield Finding("own_traffic", cost_s, summary, channel, phase=burst.phase)


def _collisions(case: Case, cost_s: float) -> Iterator[Finding]:
    """The worst meeting with each neighbour. They divide the cost by how long each overlaps."""
    worst: dict[str, tuple[float, int, int, int]] = {}
    for channel, own in case.own_bursts():
        for other in case.usage[channel]:
            if other.job != own.job:
                overlap_s = case.busy_s(channel, own) * case.busy_s(channel, other) / other.period_s
                meeting = (overlap_s, channel, own.phase, other.phase)
                worst[other.job] = max(worst.get(other.job, meeting), meeting)
    total_s = sum(meeting[0] for meeting in worst.values())
    for neighbour in sorted(worst, key=worst.__getitem__, reverse=True)[:_MOST_OF_A_KIND]:
        overlap_s, channel, phase, theirs = worst[neighbour]
        summary = (
            f"{_phase_name(case.job, phase)} shares {case.hop(channel)} with "
            f"{_phase_name(case.jobs[neighbour], theirs)} of job {neighbour!r}"
        )
        yield Finding("neighbour", cost_s * overlap_s / total_s, summary, channel, neighbour, phase)


@dataclass(frozen=True)
class Option:
    """A way for one flow, and the predicted iteration times of its job and its neighbours."""

    route: Route
    seconds: Mapping[str, float]


def weigh_paths(case: Case, flow: Flow) -> tuple[int, list[Option]]:
    """The number of candidate paths, then the flow's own route and its least used rivals."""
    route = case.plan.routes[flow]
    candidates = list(islice(Paths(case.fabric).between(flow.src, flow.dst), _CANDIDATES_SEEN))

    def strain(path: Path) -> float:
        return max(
            sum(case.busy_s(hop, burst) / burst.period_s for burst in case.usage.get(hop, ()))
            for hop in path[1:-1] or path
        )

    rivals = [(PathShare(path, 1.0),) for path in sorted(candidates, key=strain)]
    routes = [route, *islice((rival for rival in rivals if rival != route), _MOST_OF_A_KIND)]
    channels = {hop for option in routes for part in option for hop in part.path}
    others = case.jobs_on(channels | {channel for channel, _ in case.own_bursts()})
    return len(candidates), [Option(way, case.predict(others, {flow: way})) for way in routes]
