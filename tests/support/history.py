"""A made-up night, written straight to a history file."""

from array import array

from hocket.controller.status.history.database import Retention
from hocket.controller.status.history.entries import (
    Faults,
    JobEnded,
    JobSeen,
    LinkFault,
    Readings,
    Routed,
    RoutedJob,
)
from hocket.controller.status.history.writer import Opening, Writer
from hocket.diagnosis.lost_time import Pace
from hocket.routing.plan import Flow, PathShare
from hocket.routing.predict import ideal_seconds
from hocket.topology.paths import Paths
from support.fabrics import generated
from support.jobs import ring

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
(CUT,) = FABRIC.links_between("l0", "s1")
(SHARED,) = FABRIC.links_between("l0", "s0")
HOUR_S = 3600


def opened(path, at, fabric=FABRIC, keep_s=1e7, size_bytes=1e9, caveat=""):
    return Writer(Opening(Retention(path, keep_s, size_bytes), fabric, 60.0, caveat, at))


def routed(job, spine, fabric=FABRIC):
    """A job of two hosts, with both of its flows over one spine."""
    routes = {
        Flow(job.name, *ends): (PathShare(path, 1.0),)
        for ends in (job.hosts, job.hosts[::-1])
        for path in Paths(fabric).between(*ends)
        if spine in fabric.nodes_of(path)
    }
    return RoutedJob(job, routes, None, ideal_seconds(fabric, job), None)


def readings(at, paces=(), totals=(), age_s=0.0):
    counters = array(
        "d", (x for channel, total in dict(totals).items() for x in (channel, age_s, total))
    )
    return Readings(at, dict(paces), counters.tobytes(), 5.0, {})


def write_night(path, began, neighbour="t5"):
    """Three hours. In the second a link is down, so `gpt` and its neighbour share one, at 80%.

    Each job ideally takes 400 ms, and takes 500 ms in that hour. The neighbour ends with it.
    """
    jobs = ring("gpt", "h0 h2", size_bytes=2.5e5), ring(neighbour, "h1 h3", size_bytes=2.5e5)
    plan = {job.name: routed(job, spine) for job, spine in zip(jobs, ("s0", "s1"), strict=True)}
    entries = [*(JobSeen(began, job.name, job.name, 2) for job in jobs), Routed(began, plan, "")]
    total_bytes = 0.0
    for minute in range(181):
        at, is_bad = began + 60 * minute, 60 < minute <= 120
        total_bytes += 60 * (8e6 if is_bad else 5e6) / 8
        paces = dict.fromkeys(plan, Pace(0.5 if is_bad else 0.4))
        entries.append(readings(at, paces, {2 * SHARED: total_bytes}))
        if minute == 60:
            entries.append(Faults(at, {CUT: LinkFault("down")}))
            entries.append(Routed(at, {neighbour: routed(jobs[1], "s0")}, "a link is down"))
        if minute == 120:
            entries += [JobEnded(at, neighbour, paces[neighbour]), Faults(at, {})]
    opened(path, began).write(entries, began + 3 * HOUR_S, is_last=True)
