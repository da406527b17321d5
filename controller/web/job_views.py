"""The documents of one running job: its ranks, its paths, and what holds it up."""

import asyncio
import time
from collections import defaultdict
from heapq import nlargest
from itertools import pairwise

from hocket.controller.status.path_knowledge import Paths, paths_under
from hocket.controller.tasks import gently
from hocket.controller.web.rank_views import ranks_view
from hocket.controller.web.views import MOST_FLOWS, Document, incidents_of, slot_of
from hocket.controller.web.watch import Watch
from hocket.routing.plan import Route
from hocket.topology.fabric import Fabric, Path, link_of


async def job_view(watch: Watch, name: str) -> Document:
    record, routes = watch.jobs.registry.get(name), watch.jobs.outcome().routes_of(name)
    fabric, paths = watch.network.fabric, paths_under(watch.network.settings)
    links = {
        link_of(hop)
        async for route in gently(routes.values())
        for part in route
        for hop in part.path
    }
    longest = await asyncio.to_thread(nlargest, MOST_FLOWS, filter(None, routes.values()), _hops)
    incidents = [each for each in watch.network.incidents.latest if name in each.jobs]
    session = watch.jobs.sessions.by_job.get(name)
    return {
        "status": vars(watch.jobs.of(record)),
        **incidents_of(incidents),
        "ranks": await ranks_view(fabric, watch.jobs.hosts(record), session, incidents),
        "links": sorted(links),
        "slot": slot_of(watch, name),
        "flow_count": sum(map(bool, routes.values())),
        "flows": [ways_of(fabric, route, paths) async for route in gently(longest)],
    }


def _hops(route: Route) -> int:
    return len(route[0].path)


def ways_of(fabric: Fabric, route: Route, paths: Paths) -> list[Document]:
    """A flow's paths, as exactly as they are known.

    Each step is the set of nodes that it may be. A hop has a link only where its cable is known:
    routers hash over parallel cables, and under BGP over all of a route's next hops too.
    """
    if paths in ("installed", "shadow"):
        return [
            {
                "steps": [[node] for node in fabric.nodes_of(path)],
                "links": list(map(link_of, path)),
                "share": share,
            }
            for path, share in route
        ]
    alike: defaultdict[object, list[tuple[Path, float]]] = defaultdict(list)
    for path, share in route:
        key = len(path) if paths == "next_hops" else tuple(fabric.nodes_of(path))
        alike[key].append((path, share))
    ways = []
    for parts in alike.values():
        nodes = zip(*(fabric.nodes_of(path) for path, _ in parts), strict=True)
        steps = [list(dict.fromkeys(step)) for step in nodes]
        links = [_only_link(fabric, *hop) for hop in pairwise(steps)]
        ways.append({"steps": steps, "links": links, "share": sum(share for _, share in parts)})
    return ways


def _only_link(fabric: Fabric, here: list[str], there: list[str]) -> int | None:
    cables = fabric.links_between(here[0], there[0])
    return cables[0] if len(here) == len(there) == len(cables) == 1 else None


async def explanation_view(watch: Watch, name: str) -> Document:
    async with watch.explaining:  # The page takes one worker at most, and leaves one for the API.
        at_unix_s = time.time()
        told = await watch.explainer.explain(name)
    findings = [
        {"cause": each.cause, "cost_seconds": each.cost_s, "summary": each.summary}
        for each in told.findings
    ]
    return {
        "at_unix_s": at_unix_s,
        "predicted_seconds": told.predicted_s,
        "findings": findings or None,
    }
