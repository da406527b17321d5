import os
import threading
from pathlib import Path

from hocket.routing.plan import PathShare, Plan
from hocket.routing.router import RoutingOptions, route
from hocket.topology.paths import Paths


def restless(fabric, jobs):
    """Moves every flow whenever a job comes or goes."""
    flows, paths = route(fabric, jobs, RoutingOptions()).routes, Paths(fabric)
    return Plan(
        {f: (PathShare(list(paths.between(f.src, f.dst))[len(jobs) % 2], 1.0),) for f in flows}
    )


def moody(fabric, jobs):
    """Misbehaves as the jobs' names say. After the colon comes a file to write or to look for."""
    for job in jobs:
        mood, _, file = job.name.partition(":")
        if mood == "raise" and Path(file).exists():
            raise RuntimeError("the router is in a bad mood")
        if mood == "hang":
            Path(file).write_text(str(os.getpid()))
            threading.Event().wait(300)
        if mood == "gorge":
            bytearray(4 * 10**9)
    return Plan(dict(route(fabric, jobs, RoutingOptions()).routes))
