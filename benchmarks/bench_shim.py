"""What the shim adds to opening a connection, and to using one. Needs root, for a private network.

Each program runs plain and then under the shim, whose server answers at once. Queue pairs
are those of models of libibverbs and libmlx5, so their time is the shim's own.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

PORT = 5000
PEERS = 50
CONNECTIONS = 400
MESSAGES = 20_000
ROUNDS = 5


def times_of(action, count):
    times_s = []
    for number in range(count):
        start = time.perf_counter()
        action(number)
        times_s.append(time.perf_counter() - start)
    return times_s


def program():
    from support.shimmed import Verbs, held, open_tcp

    def peer(number):
        return f"10.0.0.{2 + number % PEERS}"

    verbs = Verbs(os.getenv("NCCL_IBVERBS_LIB", "libibverbs.so.1"))
    with socket.create_server(("", PORT), backlog=CONNECTIONS) as listener:
        queue_pairs = times_of(lambda number: verbs.open(f"::ffff:{peer(number)}"), CONNECTIONS)
        verbs.on_mlx5()
        movable = times_of(lambda number: verbs.start(f"::ffff:{peer(number)}"), CONNECTIONS)
        connections = times_of(lambda number: open_tcp(peer(number), PORT), CONNECTIONS)
        sender, receiver = held[0], listener.accept()[0]
        messages = times_of(lambda _: (sender.send(b"x"), receiver.recv(1)), MESSAGES)
    times_s = {"a queue pair": queue_pairs, "a TCP connection": connections, "a message": messages}
    print(json.dumps(times_s | {"a queue pair that can be moved": movable}))


def run(environ):
    from support.shim import ScriptedSteering, private_network

    with private_network(), closing(ScriptedSteering("relay")) as steering:
        steering.ports = list(range(50000, 50000 + 2 * CONNECTIONS))
        steering.moves_are_wanted = True
        output = subprocess.check_output([sys.executable, __file__, "program"], env=environ)
    assert len(steering.asked) == ("HOCKET_SHIM_SOCKET" in environ) * 3 * CONNECTIONS
    return json.loads(output)


def main():
    from hocket.agent.shim.environment import with_shim
    from hocket.agent.shim.library import shim_folder
    from support.shim import build_model_verbs

    with tempfile.TemporaryDirectory() as folder:
        build_model_verbs(Path(folder))
        plain = os.environ | {"LD_LIBRARY_PATH": folder, "HOCKET_LAUNCH": "0"}
        loaded = with_shim(plain, shim_folder({"XDG_CACHE_HOME": folder}), "relay")
        rounds = [(run(plain), run(loaded)) for _ in range(ROUNDS)]
    for name in rounds[0][0]:
        before, after = (
            [seconds * 1e6 for pair in rounds for seconds in pair[side][name]] for side in (0, 1)
        )
        print(
            f"{name}: {median(before):.1f} us plain, {median(after):.1f} us with the shim "
            f"({median(after) / median(before):.2f} times), "
            f"99% under {quantiles(after, n=100)[-1]:.0f} us"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        program()
    elif os.geteuid() == 0:
        main()
    else:
        print("bench_shim: skipped, since it needs root")
