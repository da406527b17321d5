"""How soon and how surely probes tell how routers choose, and what Linux's ICMP limit costs.

The controller's own code runs against modelled routers, in virtual time, over many seeds. Each
case is run with no limit for each host, and with one reply a second in bursts of six.
"""

import asyncio
import math
import sys
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.diagnosis.echoes.verdicts import worth_telling
from hocket.topology.replies import NO_HOST_LIMIT, HostLimit
from support.echo_model import EchoModel
from support.fabrics import generated
from support.probed_pair import Scene

SEEDS, ECHO_SEEDS = 100, 10
LONGEST_S = 120
LINUX = HostLimit(1.0)
FABRIC = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=4, parallel_links=2)
WAYS = {
    "hashing on the five-tuple": ({}, set()),
    "hashing on the queue pair": ({"by_queue_pair": {"l0"}}, {"queue_pair_hashing"}),
    "adaptive, by packet": ({"flowlet_gaps_s": {"l0": 0.0}}, {"adaptive_routing"}),
    "adaptive, by flowlet": ({"flowlet_gaps_s": {"l0": 0.05}}, {"adaptive_routing"}),
    "an overlay": ({"has_overlay": True}, {"overlay"}),
}


def vetted(seed, behaviour, incidents, is_limited):
    """The seconds from asking for a port to a path or an incident, and whether that was right."""
    scene = Scene(FABRIC, seed, host_limit=LINUX.for_agents() if is_limited else NO_HOST_LIMIT)
    vars(scene.routers).update(behaviour, replies_per_host=1.0 if is_limited else math.inf)
    result = []

    async def story():
        headers, clock = await scene.open(), asyncio.get_running_loop().time
        for _ in range(10 * LONGEST_S):
            if scene.reported() or scene.incidents().keys() - {"queue_pair_hashing"}:
                break
            await asyncio.sleep(0.1)
        is_hidden = bool(incidents - {"queue_pair_hashing"})
        paths = scene.reported().get(headers, ())
        is_true = not paths if is_hidden else scene.taken(headers) in paths
        result.extend([clock(), is_true and scene.incidents().keys() == incidents])

    scene.play(story)
    return result


def echoes(seed, limit, replies_per_host):
    """The seconds to cover every link, and then to name a black hole's bundle."""
    model = EchoModel(FABRIC, seed, numbered=False, host_limit=limit)
    model.replies_per_host = replies_per_host

    def seconds_until(is_done):
        return next((s for s in range(1, LONGEST_S) if is_done(model.step())), math.inf)

    covered_s = seconds_until(lambda findings: findings.uncovered == frozenset())
    model.run(30)
    cables = tuple(FABRIC.links_between("l1", "s0"))
    model.set(model.loss, cables[seed % 2], 1.0)
    named_s = seconds_until(lambda f: any(e.links == cables for e in worth_telling(f.faults, ())))
    return covered_s, named_s, model.refused


def spread(seconds):
    return f"{median(seconds):.1f} s, at most {max(seconds):.1f}"


if __name__ == "__main__":
    for name, way in WAYS.items():
        for is_limited in (False, True):
            runs = [vetted(seed, *way, is_limited) for seed in range(SEEDS)]
            seconds, right = zip(*runs, strict=True)
            limit = "Linux's limit" if is_limited else "no limit"
            print(f"{name}, {limit}: {sum(right)} of {SEEDS} right, in {spread(seconds)}")
    for name, *case in (
        ("no limit", NO_HOST_LIMIT, math.inf),
        ("Linux's limit", LINUX.for_nodes(agents_probe=False), 1.0),
        ("Linux's limit, shared with agents", LINUX.for_nodes(agents_probe=True), 1.0),
    ):
        covered, named, refused = zip(*(echoes(s, *case) for s in range(ECHO_SEEDS)), strict=True)
        print(
            f"echoes, {name}: all links covered in {spread(covered)}; a black hole named in "
            f"{spread(named)}; {sum(refused)} probes refused"
        )
