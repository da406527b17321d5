"""For each kind of incident: how grave it is, what it is called, and what an operator should do."""

import shlex
from typing import Literal, NamedTuple, get_args

from hocket.diagnosis.incidents import RANK_KINDS, Incident, Kind

Severity = Literal["critical", "warning", "notice"]
"""A critical incident stops work or soon will. A notice can stand on a healthy fabric."""


class Guide(NamedTuple):
    """In `advice`, commands stand in backticks, and may name the `{link}` or the `{job}`."""

    severity: Severity
    title: str
    advice: str


_DRAIN = "Run `hocket drain {link}` before you touch it, and `hocket undrain {link}` after."
_READ_THE_LOG = "Read the controller's log, which has the error."

GUIDES: dict[Kind, Guide] = {
    "link_down": Guide(
        "critical",
        "Link is down",
        "Check the cable, both ends' optics and ports, and any BGP session on it.",
    ),
    "flapping_link": Guide(
        "warning", "Link flaps", f"Reseat or replace its cable and optics. {_DRAIN}"
    ),
    "miswired_link": Guide(
        "warning",
        "Link is miswired",
        "Move the cable to the ports that the fabric file gives, or correct the file and reload.",
    ),
    "held_link": Guide(
        "warning",
        "Link waits for a switch",
        "Bring back the switch that is away, or drain that switch if it will stay away.",
    ),
    "unrouted_link": Guide(
        "warning",
        "The switches route round a link",
        "Check its BGP session at both ends. If it was shut on purpose, run `hocket drain {link}`.",
    ),
    "lossy_link": Guide(
        "warning",
        "Link drops packets",
        f"Read both ports' error counters, and clean or replace the cable and optics. {_DRAIN}",
    ),
    "black_hole": Guide(
        "critical",
        "Link is a black hole",
        "Check the forwarding tables and access lists at both ends, and then the cable. Shut the "
        "port if a job is still stopped, so that the switches route round it.",
    ),
    "slow_link": Guide(
        "warning",
        "Link is slow",
        f"Check both ports' speed, lanes and rate limits, and a NIC's PCIe link. {_DRAIN}",
    ),
    "congestion": Guide(
        "warning",
        "Other traffic takes up a link",
        "Find the sender with `hocket links {link}`. Stop it, limit it, or submit it as a job.",
    ),
    "no_path": Guide(
        "critical",
        "Hosts have no path",
        "Mend or undrain one of the links between them. `hocket status` lists those out of use.",
    ),
    "connections_stranded": Guide(
        "warning",
        "Connections stay on a link that is out of use",
        "Restart the jobs, or wait for them to end, before you touch the link. Under `hosts`, only "
        "queue pairs on mlx5 and the connections of `Agent.connect` can leave a link.",
    ),
    "paths_moved": Guide(
        "notice",
        "Paths have moved",
        "Nothing, after a planned change. Otherwise look for a BGP session that went down.",
    ),
    "paths_unknown": Guide(
        "warning",
        "Paths are unknown",
        "Check that the routers answer probes, from addresses that the fabric file gives.",
    ),
    "adaptive_routing": Guide(
        "warning",
        "Routers route adaptively",
        "No path through them can be known, or chosen by a source port. Use `observe` or `bgp`, "
        "or turn adaptive routing off for the jobs' traffic.",
    ),
    "overlay": Guide(
        "warning",
        "An overlay hides the spines",
        "Route the jobs' NICs in the underlay. In a tunnel, no path can be known or steered.",
    ),
    "queue_pair_hashing": Guide(
        "notice",
        "Routers hash on the queue pair",
        "Nothing, for jobs under the shim, whose probes carry the real number. Other paths, such "
        "as those of `hocket trace`, are unknown.",
    ),
    "counters_unread": Guide(
        "warning",
        "Counters cannot be read",
        "Check Prometheus and the controller's `prometheus` settings. Until then, loads and "
        "errors are unknown.",
    ),
    "echoes_blocked": Guide(
        "warning",
        "Echoes do not pass",
        "Open the nodes' UDP ports in the hosts' firewalls. Until then, silent loss goes unseen.",
    ),
    "node_silent": Guide(
        "warning",
        "A node has stopped reporting",
        "Check that the server is up, that `hocket node` runs, and that it reaches the controller.",
    ),
    "pairing_differs": Guide(
        "warning",
        "GPUs are paired with other NICs",
        "Correct `gpu_nics` for those servers in the fabric file, and reload.",
    ),
    "switch_away": Guide(
        "critical",
        "Switch is away",
        "Check the switch, and its way to the controller. Drain it if it will stay away.",
    ),
    "switch_rejected": Guide(
        "warning",
        "Switch cannot be used",
        "Under `bgp`, compare its lines with those of `hocket bgp-config`. Under OpenFlow, check "
        "its datapath id, certificate and version.",
    ),
    "switch_limited": Guide(
        "notice",
        "Switch is limited",
        "Nothing, if that is acceptable. Otherwise lift the limit, or choose another way.",
    ),
    "foreign_rules": Guide(
        "notice",
        "Switch holds others' rules",
        "Find who wrote them, and remove any that match training traffic.",
    ),
    "rule_refused": Guide(
        "warning",
        "Switch refused a rule",
        "If its table is full, lower `--rule-budget`. Otherwise read the switch's log.",
    ),
    "slow_counters": Guide(
        "notice", "Counters are slow", "Nothing, unless the switches can refresh them more often."
    ),
    "hang": Guide(
        "critical",
        "Job hangs",
        "Look at the rank's stack, its GPU and its server's kernel log. Restart the job from its "
        "last checkpoint, and drain the server if it is at fault.",
    ),
    "mismatch": Guide(
        "critical",
        "Ranks make different calls",
        "Stop the job, which cannot recover. Tell its owner to look for a branch or a shape that "
        "differs between ranks.",
    ),
    "crash": Guide(
        "critical",
        "Job crashed",
        "Read the log of the rank that went first, and its server's kernel log. Then restart the "
        "job from its last checkpoint.",
    ),
    "late_rank": Guide(
        "warning",
        "Rank is late",
        "Check its GPU's clocks and temperature, and what else runs on its server. If that is at "
        "fault, drain the server and restart the job at its next checkpoint.",
    ),
    "host_pauses": Guide(
        "warning",
        "Ranks pause",
        "Tell the job's owner to profile a paused step, and check the servers' disks and memory.",
    ),
    "slow_stage": Guide(
        "warning",
        "Pipeline stage is slow",
        "If it was once as fast as the others, check its servers. If not, tell the job's owner.",
    ),
    "uneven_batches": Guide(
        "warning", "Batches are uneven", "Tell the job's owner. No hardware needs attention."
    ),
    "job_stalled": Guide(
        "critical",
        "Job is stalled",
        "Wait if it is saving a checkpoint or evaluating. Otherwise run `hocket explain {job}`, "
        "and read its log.",
    ),
    "job_cut_off": Guide(
        "critical",
        "Job is cut off",
        "Mend the host's link, or restart the job without that host.",
    ),
    "job_unrouted": Guide(
        "warning",
        "Job has no routes",
        "Check that the fabric file has its hosts, and read the controller's log. Meanwhile the "
        "switches hash its traffic.",
    ),
    "job_unpinned": Guide(
        "warning",
        "Jobs share pairs of hosts",
        "Give the two jobs different hosts, or run them with `--steering ports`.",
    ),
    "job_unlearnable": Guide(
        "warning",
        "Job cannot be learned",
        "Declare a coarser profile for it with `hocket job submit`.",
    ),
    "profile_mismatch": Guide(
        "notice",
        "Job's traffic differs from its profile",
        "Correct its profile if that was declared, and check its NCCL settings.",
    ),
    "peers_unknown": Guide(
        "notice",
        "Job has unknown peers",
        "Start it with `hocket run --steering ports` next time.",
    ),
    "traffic_unseen": Guide(
        "notice",
        "Job has unseen traffic",
        "If that traffic is heavy, declare the job's profile with `hocket job submit`.",
    ),
    "slots_missed": Guide(
        "notice",
        "Job missed its slots",
        "If it happens often, check the servers' clocks, or raise `--pace-slack`.",
    ),
    "name_clash": Guide(
        "warning",
        "Two jobs share a name",
        "Restart the refused job with a `HOCKET_JOB` of its own.",
    ),
    "deadline_lost": Guide(
        "warning",
        "Job will miss its deadline",
        "Return drained or failed servers to service, or end other jobs. Tell its owner.",
    ),
    "grant_lost": Guide(
        "warning",
        "Job's grant is lost",
        "Run `hocket job finish {job}` after its next checkpoint, and schedule it again.",
    ),
    "routing_failed": Guide(
        "critical", "Planning fails", f"{_READ_THE_LOG} The routes in force stay meanwhile."
    ),
    "routing_stuck": Guide(
        "warning",
        "Planning is stuck",
        "Check the CPU and memory of the controller's machine. The routes in force stay meanwhile.",
    ),
    "work_failed": Guide(
        "warning", "Background work failed", f"{_READ_THE_LOG} The work is tried again."
    ),
    "worker_frozen": Guide(
        "warning",
        "Worker is frozen",
        "Nothing, unless it happens again. Then check the memory of the controller's machine.",
    ),
    "store_failed": Guide(
        "critical",
        "Store fails",
        "Check its disk, or the health of etcd. No change is accepted until it can be stored.",
    ),
    "store_filling": Guide(
        "warning", "Store is filling", "Compact and defragment etcd, or raise its quota."
    ),
    "store_rewritten": Guide(
        "warning",
        "Store was rewritten",
        "Find what moved or changed its file, and take a backup with `hocket store backup`.",
    ),
    "record_damaged": Guide(
        "warning",
        "Stored record is damaged",
        "Submit that job or drain again, or restore a backup. Check the store's disk.",
    ),
    "history_full": Guide("warning", "History is full", "Raise `--history-size`."),
    "hosts_unusable": Guide(
        "notice",
        "Hosts cannot be granted",
        "Take them out of the cluster file, or give them GPUs in the fabric file.",
    ),
}

_UNLOCATED = (
    "The evidence fits several links, so read the error counters of each before you drain one. "
    "Running `hocket node` on more servers tells them apart."
)


def general_advice(kind: Kind) -> str:
    return GUIDES[kind].advice.format(link="A B", job="JOB")


def advice_on(incident: Incident) -> str:
    """Its commands name one cable by a port, and are quoted for a shell."""
    advice, link = GUIDES[incident.kind].advice, incident.link
    if "{link}" in advice and link is None:
        return _UNLOCATED
    ends = (f"{link.a}:{link.a_port}", f"{link.b}:{link.b_port}") if link else ()
    return advice.format(link=shlex.join(ends), job=shlex.join(incident.jobs[:1]))


def action_on(incident: Incident) -> str:
    if incident.kind in RANK_KINDS and not incident.action:
        return "No traffic was moved, since no route would help."
    return incident.action


def severity_of(incident: Incident) -> Severity:
    """A fault that the jobs are kept away from stops nobody."""
    return "warning" if incident.is_avoided else GUIDES[incident.kind].severity


def urgency(incident: Incident) -> tuple[int, bool, float]:
    """A key that sorts the gravest first, causes before a stall, and then the newest."""
    gravity = get_args(Severity).index(severity_of(incident))
    return gravity, incident.kind == "job_stalled", -(incident.began_unix_s or 0.0)
