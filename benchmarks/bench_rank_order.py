"""What `hocket order` gains on examples/llm-cluster.yaml under ECMP, in Hocket's simulator.

Each job keeps its servers, and is ordered alone. The example lists them in random order, which is
what Slurm gives where the nodes' names say nothing of their leaves. Where the names follow the
leaves, Slurm gives them sorted.
"""

import random
import time
from dataclasses import replace

from llm_clusters import MODELS, SHAPES

from hocket.experiments.levers import reordered
from hocket.formats.natural_order import natural_key
from hocket.planning.placement import Neighbours
from hocket.planning.placement.ordering import best_order
from hocket.routing.options import RoutingOptions
from hocket.simulation.loading import load_placed
from hocket.simulation.margins import Effort
from hocket.simulation.simulator import Simulation
from hocket.traffic.profile import Profile

HASHING = RoutingOptions("ecmp")


def column(shape):
    def on_fabric(document):
        fabric, _ = SHAPES[shape].fabric_of(random.Random(0))
        return document | {"fabric": document["fabric"] | fabric}

    scenario = load_placed(MODELS.parent / "llm-cluster.yaml", edit=on_fabric)
    fabric, seconds = scenario.fabric, []

    def with_order(arrange, knows_profile=None):
        def reorder(job):
            servers = arrange(dict.fromkeys(fabric.hosts[host].server for host in job.hosts))
            if knows_profile is not None:
                profile = job.profile if knows_profile else Profile(job.profile.ranks, ())
                began = time.process_time()
                servers = best_order(fabric, profile, servers, Neighbours())
                seconds.append(time.process_time() - began)
            hosts = (host for name in servers for host in fabric.servers[name].rank_hosts)
            return replace(job, hosts=tuple(hosts))

        return scenario.with_jobs(reorder)

    def by_name(servers):
        return sorted(servers, key=natural_key)

    rows = {"Any order, with no server kept first": reordered(scenario, HASHING)}
    for names, arrange in (("unrelated to", list), ("follow", by_name)):
        rows[f"Names {names} leaves: Slurm's"] = with_order(arrange)
        rows[f"Names {names} leaves: Hocket's, first run"] = with_order(arrange, False)
        rows[f"Names {names} leaves: Hocket's, profile known"] = with_order(arrange, True)
    results = {row: Simulation(each, Effort(), 0).under(HASHING) for row, each in rows.items()}
    print(f"\n{shape}: mean excess. An order took {sorted(seconds)[len(seconds) // 2]:.2f} CPU s")
    for row, result in results.items():
        print(f"{result.mean_slowdown - 1:7.2%} ± {result.mean_slowdown_margin:.2%}  {row}")


if __name__ == "__main__":
    for shape in ("2:1", "4:1"):
        column(shape)
