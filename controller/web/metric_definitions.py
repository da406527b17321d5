"""Each metric's name, type, labels and meaning, for scrapes and for the reference alike.

Labels come from the fabric, the running jobs, or a short fixed list. A job's is `training_job`,
since Prometheus keeps `job` for the target.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from hocket.controller.status.decisions import CauseKind

MOST_COMPONENTS = 100
"""Of each kind of incident, this many have a series of their own."""
MOST_JOBS_HARMED = 20


@dataclass(frozen=True)
class Definition:
    kind: Literal["gauge", "counter", "summary"]
    meaning: str
    labels: tuple[str, ...] = ()


def _gauge(meaning: str, *labels: str) -> Definition:
    return Definition("gauge", meaning, labels)


def _counter(meaning: str, *labels: str) -> Definition:
    return Definition("counter", meaning, labels)


_JOB = "training_job"

METRICS = {
    "leader": _gauge("It is 1 on the replica that leads, and 0 on the others."),
    "build_info": _gauge("It is always 1, and its label gives Hocket's version.", "version"),
    "installed": _gauge("It is 1 while the switches have confirmed the whole plan."),
    "installs_rules": _gauge(
        "It is 1 under the ways of forwarding that write to the switches, where a plan that stays "
        "uninstalled is a fault."
    ),
    "alarms": _gauge("This many incidents are open."),
    "incidents": _gauge(
        f"It is 1 for each open incident. Past {MOST_COMPONENTS} of a kind, the rest are counted "
        "under the component `(others)`.",
        *("kind", "component", "link"),
    ),
    "incident_jobs": _gauge(
        f"It is 1 for each job that an open incident has harmed, up to {MOST_JOBS_HARMED} jobs.",
        *("kind", "component", _JOB),
    ),
    "jobs": _gauge("The controller holds this many jobs."),
    "flow_moves_total": _counter("This many routes waited for their flow to be quiet, and moved."),
    "forced_flow_moves_total": _counter("This many routes moved without finding a quiet time."),
    "counter_polls_total": _counter("The switches were asked for their counters this many times."),
    "echo_nodes": _gauge("This many servers' nodes are connected."),
    "echo_links": _gauge("This many links are in use."),
    "echo_links_covered": _gauge("Echoes cross this many links in both directions."),
    "replan_seconds": Definition(
        "summary", "It counts the replans, and the time that it took to make and store them."
    ),
    "replan_causes_total": _counter(
        f"This many events led to a replan. The causes are {', '.join(get_args(CauseKind))}.",
        "cause",
    ),
    "switch_connected": _gauge("It is 1 while the switch's connection to Hocket is up.", "switch"),
    "switch_rules": _gauge("A connected switch holds this many of Hocket's rules.", "switch"),
    "switch_writes_total": _counter(
        "Hocket has written this many changes to the switch since it connected.", "switch"
    ),
    "job_iteration_seconds": _gauge(
        "The job's iterations are measured to take this long. It is absent while that is unknown.",
        _JOB,
    ),
    "job_ideal_seconds": _gauge(
        "An iteration would take this long if the job were alone on an ideal fabric. It is absent "
        "while that is unknown.",
        _JOB,
    ),
    "job_ranks": _gauge("The job has this many ranks.", _JOB),
    "job_agents": _gauge("This many of the job's ranks have an agent connected.", _JOB),
    "job_installed": _gauge("It is 1 once the switches have confirmed the job's paths.", _JOB),
    "job_paced": _gauge("It is 1 while the job has a slot.", _JOB),
    "job_stalled": _gauge("It is 1 while the job makes no progress.", _JOB),
    "job_lost_gpu_seconds_total": _counter(
        "The job has lost this much GPU time to the network. It is absent until that is known, and "
        "outlasts a restart.",
        _JOB,
    ),
    "link_sent_bytes_total": _counter(
        "One end of the link has sent this many bytes, by the switch's own counter. It is absent "
        "while that is not being read.",
        *("link", "sender"),
    ),
    "link_rate_bytes_per_second": _gauge(
        "The fabric declares this rate for the link, in each direction.", "link"
    ),
    "link_usable_bytes_per_second": _gauge(
        "Jobs can count on this rate. It exists only for a link that is slow or carries other "
        "traffic.",
        "link",
    ),
    "link_unknown": _gauge(
        "It is 1, and exists only for a link of a switch that has never connected.", "link"
    ),
    "link_out_of_use": _gauge(
        "It is 1, and exists only for a link that is out of use. The reason is a word such as "
        "down, drained, flapping, miswired, unreached or waiting.",
        *("link", "reason"),
    ),
}
"""A metric's name is its key here, after `hocket_`."""
