"""`hocket route`."""

import gc
import json
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from hocket.cli.options import Json, MaxPaths, Pace, Policy, RuleBudget, ScenarioPath, Seed, Way
from hocket.cli.output import print_table, progress_on_stderr
from hocket.formats.units import format_seconds

if TYPE_CHECKING:
    from hocket.routing.plan import Flow, Plan
    from hocket.simulation.scenario import Scenario

_FLOWS_LISTED = 200
_JOBS_LISTED = 1000


def route(
    file: ScenarioPath,
    policy: Policy = "temporal",
    max_paths: MaxPaths = None,
    pace: Pace = False,
    rule_budget: RuleBudget = None,
    seed: Seed = 0,
    as_json: Json = False,
    forwarding: Way = "openflow",
) -> None:
    """Plan paths for all of a scenario's jobs, as if they ran at once."""
    gc.disable()  # Looking for cycles while the libraries load costs a tenth of a short run.
    from hocket.routing import router
    from hocket.routing.granularity import shim_note
    from hocket.routing.options import parse_way
    from hocket.routing.plan_document import every_flow, plan_heading
    from hocket.simulation.loading import load_placed

    asked = router.RoutingOptions(
        policy, max_paths, pace, rule_budget, seed, forwarding=parse_way(forwarding)
    )
    options = asked.carried_out
    with progress_on_stderr() as report:
        scenario = load_placed(file)
        report(f"routing the jobs on {len(scenario.fabric.hosts):,} hosts", 0.0)
        plan = router.route(scenario.fabric, scenario.jobs, options)
    unreachable, unpinned = router.left_out(plan)
    for job, count in Counter(flow.job for flow in unreachable).items():
        _, src, dst = next(flow for flow in unreachable if flow.job == job)
        print(
            f"hocket: job {job!r} cannot run: no path leads from {src!r} to {dst!r}"
            + (f", nor joins {count - 1} more of its pairs" if count > 1 else ""),
            file=sys.stderr,
        )
    notes = list(router.plan_notes(plan).values())
    if options.splits and (assumed := shim_note(scenario.jobs, max_paths)):
        notes.append(assumed)
    if asked.forwarding == "observe":
        notes.append("Under observe nothing is steered, so these are the paths of one hash.")
    for note in notes:
        print(f"hocket: {note}", file=sys.stderr)
    if as_json:
        left_out = {"unreachable": unreachable, "unpinned": unpinned}
        extras = {key: [flow._asdict() for flow in flows] for key, flows in left_out.items()}
        heading = plan_heading(plan) | extras | {"notes": notes}
        with progress_on_stderr("writing the flows"):
            _print_with_flows(heading, every_flow(scenario.fabric, plan, options))
    else:
        _print_plan(scenario, plan, unpinned)
    gc.freeze()  # Nor need the interpreter look for cycles on its way out.


def _print_with_flows(heading: dict[str, Any], flows: Iterator[dict[str, Any]]) -> None:
    """One JSON document, written in pieces: a million flows at once would take gigabytes."""
    sys.stdout.write(json.dumps(heading | {"flows": []}).removesuffix("]}"))
    separator = ""
    while piece := list(islice(flows, 1000)):
        sys.stdout.write(separator + json.dumps(piece, check_circular=False)[1:-1])
        separator = ", "
    sys.stdout.write("]}\n")


def _print_plan(scenario: "Scenario", plan: "Plan", unpinned: list["Flow"]) -> None:
    from hocket.routing.router import jobs_left_to_hashing
    from hocket.routing.table import stream_routes

    if len(plan.routes) <= _FLOWS_LISTED:
        rows = [
            (flow.job, " ".join(scenario.fabric.nodes_of(path)), f"{share:.0%}")
            for flow, route in plan.routes.items()
            for path, share in route
        ]
        print_table(("job", "path", "share"), rows)
    else:
        print(f"{len(plan.routes):,} pairs are routed; --json lists their paths.")
    print()
    pairs: Counter[str] = Counter()
    paths: Counter[str] = Counter()
    for flow, route in stream_routes(plan):
        pairs[flow.job] += 1
        paths[flow.job] += len(route)
    hashed: dict[str, int | str] = dict(Counter(flow.job for flow in unpinned))
    hashed |= {job.name: "all" for job in jobs_left_to_hashing(plan)}
    pacing = {
        job: f"every {format_seconds(slot.period_s)}, from {format_seconds(slot.offset_s)}"
        for job, slot in plan.pacing.items()
    }
    print_table(
        ("job", "pairs", "paths", "left to hashing", "pacing"),
        [
            (name, pairs[name], paths[name], hashed.get(name, 0), pacing.get(name, "runs free"))
            for name in (job.name for job in scenario.jobs[:_JOBS_LISTED])
        ],
    )
    if (more := len(scenario.entries) - _JOBS_LISTED) > 0:
        print(f"--json also lists the other {more:,} jobs.")
