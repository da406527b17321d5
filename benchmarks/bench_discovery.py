"""How many traces discovery needs to find every link of a fat-tree with 1,024 NICs.

The routers are a model: each trace takes a shortest path at random, and every hop answers.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.emulation.addressing import with_routed_addresses
from hocket.topology.discovery.result import result_of
from hocket.topology.discovery.traces import discover_from_traces
from support.lab import fat_tree
from support.route_traces import declare, model_traces


def main():
    fabric = with_routed_addresses(fat_tree(k=16))
    with TemporaryDirectory() as folder:
        declared = declare(Path(folder), fabric)
    print(f"{len(fabric.switches)} switches and {len(fabric.links)} links")
    print("traces a NIC  probes a NIC  differences  says to trace more")
    for count in (4, 8, 16, 32):
        traces = model_traces(fabric, declared, count=count)
        _, differences, notes = result_of(discover_from_traces(traces), declared)
        probes = sum(len(trace.routers) + 1 for trace in traces) / len(fabric.hosts)
        warns = any("trace more" in note for note in notes)
        print(f"{count:12} {probes:13.0f} {len(differences):12}  {'yes' if warns else 'no'}")


if __name__ == "__main__":
    main()
