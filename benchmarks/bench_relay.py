"""What a connection costs the relay, as a program opens 100,000 short ones. Needs root.

The program runs under the real `hocket run`, relay and controller, in a private network. The
baseline is the cost of the first connections of the same run. An argument sets another number.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

CONNECTIONS = 100_000
PARTS = 10
# The kernel has 28,232 ports for one destination, and holds each for a minute after its close.
LISTENERS = 16


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def program(peer, count):
    from hocket.agent.relay.wire import Peer

    with socket.socket(socket.AF_UNIX) as relay:
        relay.connect("\0" + os.environ["HOCKET_SHIM_SOCKET"].removesuffix("-shim"))
        pid = Peer(relay).pid
    listeners = cycle([socket.create_server((peer, 0)) for _ in range(LISTENERS)])
    costs_s = []
    for _ in range(PARTS):
        before = cpu_seconds(pid)
        for listener in islice(listeners, count // PARTS):
            socket.create_connection(listener.getsockname()).close()
            listener.accept()[0].close()
        costs_s.append((cpu_seconds(pid) - before) / (count // PARTS))
    print(json.dumps(costs_s))


def main(count):
    from support.commands import HOCKET
    from support.daemons import LocalDaemon
    from support.lab import leaf_spine
    from support.shim import private_network

    fabric = leaf_spine()
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/c"
        run = [*HOCKET, "run", "--steering", "ports", "--controller", address, "--job", "short"]
        run += ["--rank", "0", "--ranks", "2", "--address", "h0", "--"]
        run += [sys.executable, __file__, fabric.hosts["h1"].address, str(count)]
        with LocalDaemon(Path(folder), fabric, listen=address), private_network():
            output = subprocess.check_output(run, env=os.environ | {"XDG_CACHE_HOME": folder})
    costs_s = json.loads(output)
    for part, cost_s in enumerate(costs_s, 1):
        print(
            f"up to {part * count // PARTS:,} connections: {cost_s * 1e6:,.0f} us of the relay's "
            f"CPU each ({cost_s / costs_s[0]:.2f} times the first)"
        )


if __name__ == "__main__":
    if sys.argv[2:]:
        program(sys.argv[1], int(sys.argv[2]))
    elif os.geteuid() == 0:
        main(int(sys.argv[1]) if sys.argv[1:] else CONNECTIONS)
    else:
        print("bench_relay: skipped, since it needs root")
