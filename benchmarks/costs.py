"""What a command costs, and the unit U in which CPU times are compared between machines."""

import os
import subprocess
import sys
import time
from collections import Counter
from itertools import pairwise
from statistics import median

UNIT_FLOWS = 1200


def command_cost(*arguments):
    """The CPU seconds and peak bytes of a whole `hocket` command, and what it prints."""
    command = [sys.executable, "-m", "hocket.cli", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        text = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"this failed: hocket {' '.join(map(str, arguments))}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss * 1024, text


def unit_seconds():
    """U. It is timed in a child, since a later child's peak memory starts from this process's."""
    return float(subprocess.check_output([sys.executable, __file__]))


def plain_routing_seconds():
    """Least-loaded routing of the first flows of `1k`, as a script would do it with NetworkX."""
    import networkx
    from routing_cases import scenario_document

    from hocket.routing.flows import job_flows
    from hocket.simulation.document import scenario_from_document

    scenario = scenario_from_document(scenario_document("1k", 1))
    fabric = scenario.fabric
    flows = [each for job in scenario.jobs for each in job_flows(fabric, job).items()]
    graph, carried = networkx.Graph((link.a, link.b) for link in fabric.links), Counter()
    began = time.process_time()
    for flow, size_bytes in flows[:UNIT_FLOWS]:
        paths = networkx.all_shortest_paths(graph, flow.src, flow.dst)
        path = min(paths, key=lambda path: sum(carried[hop] for hop in pairwise(path)))
        carried.update(dict.fromkeys(pairwise(path), size_bytes))
    return time.process_time() - began


if __name__ == "__main__":
    print(median(plain_routing_seconds() for _ in range(3)))
