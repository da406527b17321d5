"""The process from which the lab's nodes fork, so that Python and gRPC are loaded only once.

Its arguments are the controller's address, and a process of each host. It ends when a node does.
"""

import gc
import os
import sys

import hocket.agent.node.service  # noqa: F401
from hocket.agent.node.main import main as run_node
from hocket.emulation.network.namespaces import enter_namespace


def main() -> int:
    controller, *pids = sys.argv[1:]
    # A collection in a child would otherwise copy every page that it shares with its parent.
    gc.freeze()
    for pid in pids:
        if not os.fork():
            # The host's mounts have its own interfaces under /sys.
            for kind in ("net", "mnt"):
                enter_namespace(f"/proc/{pid}/ns/{kind}")
            return run_node(["--controller", controller])
    os.wait()
    return 1


if __name__ == "__main__":
    sys.exit(main())
