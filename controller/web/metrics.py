"""Prometheus metrics, made afresh for each scrape, so that a job's series end with the job."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from hocket.controller.forwarding.interface import SwitchStatus
from hocket.controller.status.decisions import CauseKind
from hocket.controller.status.jobs import JobStatus
from hocket.controller.tasks import gently
from hocket.controller.telemetry.ports import Sample
from hocket.controller.web.metric_definitions import METRICS, MOST_COMPONENTS, MOST_JOBS_HARMED
from hocket.controller.web.watch import Watch
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import fault_kind
from hocket.topology.fabric import Fabric, link_of

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_LONGEST_LABEL = 200
_VERSION = version("hocket")


async def scrape(watch: Watch | None) -> bytes:
    """`watch` is None on a replica that does not lead."""
    families = [
        _single("leader", watch is not None),
        _family("build_info", [(_VERSION, 1)]),
    ]
    if watch is None:
        return _render(families)
    network, jobs = watch.network, await watch.jobs.of_all()
    families += [*_of_controller(watch, len(jobs)), *_of_switches(network.forwarding.switches())]
    # The last reading of a switch that is away would pass for a link that carries nothing.
    counters = {
        channel: sample
        async for channel, sample in gently(list(watch.meter.latest.items()))
        if watch.load.measured_bps(channel) is not None
    }
    health = network.links
    # A link that was drained is then unplugged, and that is no fault.
    down = health.down | dict.fromkeys(health.drained, "drained")
    links = _Links(network.fabric, counters, down, dict(health.usable_bps), health.unknown())
    # Jobs and links are many, so their series are made off the loop, from copies.
    lost_gpu_s = watch.recorder.written.lost_gpu_s
    return await asyncio.to_thread(
        lambda: _render([*families, *_of_jobs(jobs, lost_gpu_s), *links.families()])
    )


@dataclass(frozen=True, eq=False)
class _Ready(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _render(families: list[Metric]) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Ready(families))
    return generate_latest(registry)


def _family(name: str, rows: Iterable[tuple[object, ...]]) -> Metric:
    """A row is its labels' values and then its number. One whose number is None is left out."""
    metric = METRICS[name]
    kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
    family = kind(f"hocket_{name}", metric.meaning, labels=metric.labels)
    for *values, number in rows:
        if isinstance(number, int | float):
            family.add_metric(list(map(str, values)), number)
    return family


def _single(name: str, number: float) -> Metric:
    return _family(name, [(number,)])


def _of_controller(watch: Watch, jobs: int) -> Iterator[Metric]:
    decisions, mover, installed = (
        watch.decisions,
        watch.moves,
        watch.network.rollout.pending() is None,
    )
    yield _single("installed", installed)
    installs = watch.network.forwarding.capabilities.writes_rules
    yield _single("installs_rules", installs)
    yield from _of_incidents(watch.network.incidents.open())
    yield _single("jobs", jobs)
    yield _single("flow_moves_total", mover.moves)
    yield _single("forced_flow_moves_total", mover.forced_moves)
    yield _single("counter_polls_total", watch.meter.polls)
    echoes = watch.network.nodes.coverage
    yield _single("echo_nodes", echoes.nodes)
    yield _single("echo_links", echoes.links)
    yield _single("echo_links_covered", echoes.links_covered)
    yield SummaryMetricFamily(
        "hocket_replan_seconds",
        METRICS["replan_seconds"].meaning,
        decisions.replans,
        decisions.planning_s,
    )
    causes = ((kind, decisions.cause_counts[kind]) for kind in get_args(CauseKind))
    yield _family("replan_causes_total", causes)


def _of_incidents(incidents: list[Incident]) -> Iterator[Metric]:
    """A fault that touches thousands of links or jobs must not flood Prometheus with series."""
    yield _single("alarms", len(incidents))
    named, counts = Counter[str](), Counter[tuple[str, str, str]]()
    harmed: set[tuple[str, str, str, int]] = set()
    for each in incidents:
        named[each.kind] += 1
        if named[each.kind] > MOST_COMPONENTS:
            counts[each.kind, "(others)", ""] += 1
            continue
        component = each.component[:_LONGEST_LABEL]
        counts[each.kind, component, str(each.link or "")] += 1
        harmed |= {(each.kind, component, job, 1) for job in each.jobs[:MOST_JOBS_HARMED]}
    rows = ((*labels, count) for labels, count in counts.items())
    yield _family("incidents", rows)
    # As a label of the incident, each job that it came to harm would begin another alert.
    yield _family("incident_jobs", sorted(harmed))


def _of_switches(switches: Mapping[str, SwitchStatus]) -> Iterator[Metric]:
    present = {name: s for name, s in switches.items() if s.connected}
    connected = ((name, name in present) for name in switches)
    yield _family("switch_connected", connected)
    rules = ((name, switch.rules) for name, switch in present.items())
    yield _family("switch_rules", rules)
    writes = ((name, switch.writes) for name, switch in present.items())
    yield _family("switch_writes_total", writes)


def _of_jobs(jobs: list[JobStatus], lost_gpu_s: Mapping[str, float]) -> Iterator[Metric]:
    for name, attribute in (
        ("job_iteration_seconds", "measured_s"),
        ("job_ideal_seconds", "ideal_s"),
        ("job_ranks", "ranks"),
        ("job_agents", "agents"),
        ("job_installed", "installed"),
        ("job_paced", "paced"),
    ):
        rows = ((job.name, getattr(job, attribute)) for job in jobs)
        yield _family(name, rows)
    stalled = ((job.name, job.stalled_s is not None) for job in jobs)
    yield _family("job_stalled", stalled)
    lost = ((job.name, lost_gpu_s.get(job.name)) for job in jobs)
    yield _family("job_lost_gpu_seconds_total", lost)


@dataclass(frozen=True)
class _Links:
    fabric: Fabric
    counters: Mapping[int, Sample]
    down: Mapping[int, str]
    usable_bps: Mapping[int, float]
    unknown: list[int]

    def families(self) -> Iterator[Metric]:
        links, channels = self.fabric.links, self.fabric.channels
        yield _family(
            "link_sent_bytes_total",
            ((links[link_of(c)], channels[c].src, s.total_bytes) for c, s in self.counters.items()),
        )
        yield _family("link_rate_bytes_per_second", ((link, link.rate_bps / 8) for link in links))
        yield _family(
            "link_usable_bytes_per_second",
            ((links[link], rate_bps / 8) for link, rate_bps in self.usable_bps.items()),
        )
        yield _family("link_unknown", ((links[link], 1) for link in self.unknown))
        yield _family(
            "link_out_of_use",
            ((links[link], fault_kind(why), 1) for link, why in self.down.items()),
        )
