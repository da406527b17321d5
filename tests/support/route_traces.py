"""What `hocket fabric probe` would see, by a model of routers."""

import json
from random import Random

from hocket.emulation.addressing import bare, interface_address
from hocket.topology.discovery.seen import read_declared
from hocket.topology.discovery.traces import Trace, traces_to_make
from hocket.topology.document import fabric_to_document
from hocket.topology.fabric import reverse
from hocket.topology.paths import Paths


def declare(folder, fabric, *keys):
    document, path = fabric_to_document(fabric), folder / "in-use.json"
    path.write_text(json.dumps({key: document[key] for key in keys or document}))
    return read_declared(path)


def model_traces(fabric, declared, by_loopback=False, count=64):
    """Each trace takes a shortest path at random."""
    paths, rng, traces = Paths(fabric), Random(0), []
    for src in fabric.hosts:
        for dst, _ in traces_to_make(declared, src, count):
            channel, routers = rng.choice(fabric.outgoing[src]), []
            while (switch := fabric.channels[channel].dst) != dst:
                inbound = bare(interface_address(fabric, reverse(channel)))
                routers.append(fabric.switches[switch].loopback if by_loopback else inbound)
                if switch in fabric.edges_of(dst):
                    break
                channel = rng.choice(paths.next_channels(switch, paths.layout.node_of(dst)))
            traces.append(Trace(src=src, dst=dst, routers=routers))
    return traces
