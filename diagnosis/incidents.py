"""The one type for anything that is wrong, and the record of when each began and ended."""

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hocket.diagnosis.positions import name_ranks
from hocket.topology.fabric import Fabric, Link

Kind = Literal[
    # The fabric.
    "link_down",
    "flapping_link",
    "miswired_link",
    "held_link",
    "unrouted_link",
    "lossy_link",
    "black_hole",
    "slow_link",
    "congestion",
    "no_path",
    "connections_stranded",
    "paths_moved",
    "paths_unknown",
    "adaptive_routing",
    "overlay",
    "queue_pair_hashing",
    "counters_unread",
    "echoes_blocked",
    # A server.
    "node_silent",
    "pairing_differs",
    # A switch.
    "switch_away",
    "switch_rejected",
    "switch_limited",
    "foreign_rules",
    "rule_refused",
    "slow_counters",
    # A rank.
    "hang",
    "mismatch",
    "crash",
    "late_rank",
    "host_pauses",
    "slow_stage",
    "uneven_batches",
    # A job.
    "job_stalled",
    "job_cut_off",
    "job_unrouted",
    "job_unpinned",
    "job_unlearnable",
    "profile_mismatch",
    "peers_unknown",
    "traffic_unseen",
    "slots_missed",
    "name_clash",
    "deadline_lost",
    "grant_lost",
    # Hocket itself.
    "routing_failed",
    "routing_stuck",
    "work_failed",
    "worker_frozen",
    "store_failed",
    "store_filling",
    "store_rewritten",
    "record_damaged",
    "history_full",
    "hosts_unusable",
]

GREY_KINDS: tuple[Kind, ...] = ("lossy_link", "black_hole", "slow_link", "congestion")
"""The faults of a link that stays up."""
RANK_KINDS: tuple[Kind, ...] = (
    "hang",
    "mismatch",
    "crash",
    "late_rank",
    "host_pauses",
    "slow_stage",
    "uneven_batches",
)

JOBS_KEPT = 1_000
"""An incident names no more jobs than this."""
_ENDED_KEPT = 1_000
_HOSTS_NAMED = 4


@dataclass(frozen=True)
class Cost:
    """What an incident has cost one job so far."""

    job: str
    basis: Literal["measured", "modelled", "unknown"] = "unknown"
    """It is modelled where `usual_s` is the model's ideal, for want of an earlier measurement."""
    usual_s: float | None = None
    """The job's iteration time without the incident."""
    delay_s: float | None = None
    """What the incident adds to an iteration now, if that is known."""
    worst_delay_s: float = 0.0
    is_stopped: bool = False
    stopped_s: float = 0.0
    lost_gpu_s: float = 0.0
    is_shared: bool = False
    """Other incidents were charged some of the same time, so costs must not be added up."""


@dataclass(frozen=True)
class Incident:
    """Something that needs an operator's attention. A detector leaves the times to the log."""

    kind: Kind
    component: str
    """The name of what is at fault: a link, a switch, a host, a job, or a part of Hocket."""
    summary: str
    """A sentence that gives the evidence."""
    link: Link | None = None
    switches: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    jobs: tuple[str, ...] = ()
    """The jobs that are harmed. The four fields above name only what is at fault."""
    stack: tuple[str, ...] = ()
    """The Python stack of the first rank at fault, with the innermost frame first."""
    action: str = ""
    """A sentence that says what Hocket did about it, would do, or why it does nothing."""
    is_avoided: bool = False
    """Whether Hocket keeps the jobs' traffic off the link, which is still at fault."""
    began_unix_s: float | None = None
    ended_unix_s: float | None = None
    costs: tuple[Cost, ...] = ()
    """The dearest first. A harmed job that has none has an unknown cost."""

    @property
    def id(self) -> str:
        """The same for as long as the fault lasts, whatever the summary says, on any replica."""
        return f"{self.kind}/{self.component}"

    @property
    def key(self) -> str:
        """It tells this incident from earlier and later ones with the same id."""
        return f"{self.id}@{self.began_unix_s or 0:.3f}"

    def cuts_off(self, job: str) -> bool:
        """Whether some of the job's packets may never arrive."""
        is_cut = self.kind in ("black_hole", "job_cut_off") and not self.is_avoided
        return is_cut and job in self.jobs

    @classmethod
    def of_link(
        cls, kind: Kind, fabric: Fabric, link: int, summary: str, jobs: Iterable[str] = ()
    ) -> "Incident":
        """A NIC cannot be told from its cable, so the host at one end is named too."""
        cable, ends = fabric.links[link], map(fabric.port_label, (2 * link, 2 * link + 1))
        hosts = tuple(end for end in (cable.a, cable.b) if end in fabric.hosts)
        return cls(kind, " - ".join(ends), summary, cable, hosts=hosts, jobs=tuple(sorted(jobs)))

    @classmethod
    def of_switch(cls, kind: Kind, switch: str, state: str) -> "Incident":
        """`state` continues a sentence that begins with the switch's name."""
        return cls(kind, switch, f"{switch} {state}", switches=(switch,))

    @classmethod
    def of_ranks(cls, kind: Kind, ranks: Iterable[int], summary: str) -> "Incident":
        """With no ranks, the evidence fits every one of them."""
        named = tuple(sorted(ranks))
        return cls(kind, name_ranks(named) if named else "every rank", summary, ranks=named)

    @classmethod
    def of_job(cls, kind: Kind, job: str, state: str, hosts: Iterable[str] = ()) -> "Incident":
        """`state` continues a sentence that begins with the job's name."""
        return cls(kind, job, f"job {job!r} {state}", hosts=tuple(sorted(hosts)), jobs=(job,))

    def in_job(self, job: str, hosts: Sequence[str]) -> "Incident":
        """Place an incident of ranks in its job. `hosts` has each rank's, or is empty for one."""
        at_fault = tuple(dict.fromkeys(hosts[rank] for rank in self.ranks if hosts[rank]))
        summary, named = self.summary, name_ranks(self.ranks) if self.ranks else ""
        if named and 0 < len(at_fault) <= _HOSTS_NAMED:
            summary = re.sub(
                rf"\b{named}\b", lambda _: f"{named} on {', '.join(at_fault)}", summary, count=1
            )
        component, summary = f"{self.component} of {job}", f"job {job!r}: {summary}"
        return replace(self, component=component, summary=summary, hosts=at_fault, jobs=(job,))


class IncidentLog:
    """An incident begins when a detector first finds it, and ends when none does any more."""

    def __init__(self) -> None:
        self.open: list[Incident] = []
        """The oldest comes first."""
        self.ended: deque[Incident] = deque(maxlen=_ENDED_KEPT)

    def update(self, found: Iterable[Incident], now_unix_s: float) -> list[Incident]:
        """Take all that the detectors find now. Returns the incidents that began or ended."""
        current: dict[str, Incident] = {}
        for incident in found:
            twin = current.get(incident.id)
            current[incident.id] = _merged(twin, incident) if twin else incident
        lasting, ended = [], []
        for before in self.open:
            if latest := current.pop(before.id, None):
                # A job that has been moved out of harm's way was still harmed.
                jobs = _harmed_jobs(before, latest.jobs)
                began = before.began_unix_s
                lasting.append(replace(latest, jobs=jobs, began_unix_s=began, costs=before.costs))
            else:
                ended.append(replace(before, ended_unix_s=now_unix_s))
        begun = [replace(incident, began_unix_s=now_unix_s) for incident in current.values()]
        self.open = lasting + begun
        self.ended += ended
        return ended + begun

    def charge(self, costs: Mapping[str, tuple[Cost, ...]]) -> None:
        """Give open incidents their latest costs, by their keys. A job with a cost is harmed."""
        self.open = [_with_costs(each, costs.get(each.key, each.costs)) for each in self.open]


def _with_costs(incident: Incident, costs: tuple[Cost, ...]) -> Incident:
    return replace(incident, jobs=_harmed_jobs(incident, (each.job for each in costs)), costs=costs)


def _harmed_jobs(incident: Incident, more: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({*incident.jobs, *more})[:JOBS_KEPT])


def _merged(first: Incident, second: Incident) -> Incident:
    """Two findings of one kind about one component are one incident."""
    jobs = tuple(sorted({*first.jobs, *second.jobs}))
    summary, action = f"{first.summary}; {second.summary}", first.action or second.action
    return replace(first, summary=summary, jobs=jobs, action=action)
