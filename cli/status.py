"""`hocket status`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_table
from hocket.formats.units import counted, format_seconds

if TYPE_CHECKING:
    from collections.abc import Sequence

    from hocket.proto.v1.controller_pb2 import Incident, JobState, Observation, State

_ROWS_SHOWN = 40
_COSTS_SHOWN = 5


def status(
    show_all: Annotated[
        bool, typer.Option("--all", help=f"List more than {_ROWS_SHOWN} switches and paths.")
    ] = False,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Show a running controller's switches, jobs and paths."""
    from hocket.proto.v1.controller_pb2 import GetStateRequest

    with remote.controller(address, token, ca_file) as stub:
        state = stub.GetState(GetStateRequest(with_paths=True), timeout=remote.TIMEOUT_S)
    if as_json:
        remote.print_message(state)
        return
    _print_summary(state)
    limit = None if show_all else _ROWS_SHOWN
    switches = [
        (s.name, f"{s.dpid:#x}", _condition(s.connected, s.in_sync), s.rules)
        for s in sorted(state.switches, key=lambda switch: switch.in_sync)
    ]
    _print_some(("switch", "datapath", "state", "rules"), switches, limit)
    if state.jobs:
        print()
        print_jobs(state.jobs)
    paths = [
        (job.name, " > ".join(path.nodes), f"{path.share:.0%}")
        for job in state.jobs
        for flow in job.flows
        for path in flow.paths
    ]
    _print_some(("job", "path", "share"), paths, limit)
    if state.HasField("observation"):
        print_observation(state.observation, limit)


def print_jobs(jobs: "Sequence[JobState]") -> None:
    def seconds(value: float) -> str:
        return format_seconds(value) if value else "-"

    def source(job: "JobState") -> str:
        name = job.ProfileSource.Name(job.profile_source).removeprefix("PROFILE_SOURCE_")
        return name.lower() if job.profile_source else "none yet"

    def paths(job: "JobState") -> str:
        return ("hashed" if job.note else "installed") if job.installed else "accepted"

    def iteration(job: "JobState") -> str:
        stall = f"stalled for {job.stalled_seconds:.0f} s"
        return stall if job.stalled_seconds else seconds(job.measured_seconds)

    print_table(
        ("job", "ranks", "agents", "profile", "paths", "iteration", "ideal", "slot"),
        (
            (
                job.name,
                len(job.hosts),
                job.agents_connected,
                source(job),
                paths(job),
                iteration(job),
                seconds(job.ideal_seconds),
                seconds(job.slot.period_seconds),
            )
            for job in jobs
        ),
    )
    for job in jobs:
        if job.note:
            print(f"note: {job.note}")


def _print_summary(state: "State") -> None:
    connected = sum(switch.connected for switch in state.switches)
    switches = f"{connected} of {len(state.switches)} switches connected"
    if is_untouched := state.HasField("observation"):
        switches = f"forwarding {state.forwarding} (no switch is touched)"
    shadow = " (shadow)" if state.shadow else ""
    print(f"policy {state.policy}{shadow}, {switches}, {len(state.jobs)} jobs")
    print("all installed" if state.receipt.installed else f"pending: {state.receipt.pending}")
    if state.links_unknown and not is_untouched and state.forwarding != "bgp":
        print(f"{state.links_unknown:,} links are unknown: their switches have never connected")
    if (echoes := state.echoes).nodes:
        covered = f"{echoes.links_covered:,} of {echoes.links:,} links"
        print(f"echoes from {echoes.nodes:,} nodes cover {covered}")
    for link in state.links_down:
        if link.reason == "drained":
            print(f"link {link.a}:{link.a_port} - {link.b}:{link.b_port}: drained")
    for incident in state.incidents:
        began = datetime.fromtimestamp(incident.began_unix_seconds)
        print_incident(incident, f"since {began:%F %T}")


def print_incident(incident: "Incident", when: str) -> None:
    print(f"{incident.kind} {when}: {incident.summary}")
    for frame in incident.stack:
        print(f"    {frame}")
    for cost in incident.costs[:_COSTS_SHOWN]:
        basis = f" ({cost.basis})" * (cost.basis != "unknown")
        print(f"  harmed: {cost.job}: {cost.summary}{basis}")
    if (more := len(incident.costs) - _COSTS_SHOWN) > 0:
        print(f"  harmed: {counted(more, 'more job')}, which --json lists")
    if incident.action:
        print(f"  Hocket: {incident.action}")
    print(f"  to do:  {incident.advice}")


def print_observation(seen: "Observation", limit: int | None) -> None:
    print()
    if seen.probes:
        print(
            f"paths: {seen.flows_known:,} flows known and {seen.flows_unknown:,} unknown, after "
            f"{seen.probes_sent:,} probes, of which {seen.probes_unanswered:,} named no path"
        )
    else:
        print("paths are unknown, so no collision can be named; see --probes")
    if seen.queue_pairs_movable:
        moves = f"{seen.queue_pair_moves:,} moves were made, and {seen.queue_pair_moves_failed:,}"
        print(f"{seen.queue_pairs_movable:,} open queue pairs can be moved; {moves} failed")
    if fixed := seen.queue_pairs_fixed:
        print(f"{fixed:,} open queue pairs cannot be moved, and are steered only as they open")
    if seen.assessing:
        print("the paths have just changed, and are being assessed")
    elif seen.flows_known and not seen.collisions:
        print("no flows collide on the known paths")
    collisions = [
        (f"{each.src}:{each.src_port} > {each.dst}", each.flows, ", ".join(each.jobs))
        for each in seen.collisions
    ]
    _print_some(("collision on", "flows", "jobs"), collisions, limit)
    gains = [
        (
            each.job,
            format_seconds(each.current_seconds),
            format_seconds(each.steered_seconds),
            f"{round(100 * (1 - each.steered_seconds / each.current_seconds))}%",
            "modelled hashing" if each.modelled else "probed paths",
        )
        for each in seen.gains
        if each.current_seconds
    ]
    _print_some(("job", "predicted now", "if steered", "time saved", "from"), gains, limit)


def _condition(connected: bool, in_sync: bool) -> str:
    return "in sync" if in_sync else "updating" if connected else "not connected"


def _print_some(headings: tuple[str, ...], rows: list[Any], limit: int | None) -> None:
    if rows:
        print()
        print_table(headings, rows[:limit])
    if limit and len(rows) > limit:
        print(f"and {len(rows) - limit} more; see --all")
