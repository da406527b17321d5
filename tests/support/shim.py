"""A private network, and a relay's end of the shim, for programs that load it."""

import asyncio
import ctypes
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Thread
from unittest.mock import patch

from hocket.agent.probes.prober import Prober
from hocket.agent.relay.link import Link
from hocket.agent.relay.ranks import Rank, Ranks
from hocket.agent.relay.wire import Join
from hocket.agent.settings import read_settings
from hocket.agent.shim.library import FLAGS
from hocket.agent.shim.server import Choice, ShimServer
from hocket.emulation.network.namespaces import enter_namespace
from hocket.proto.framing import PLAIN
from support.reports import eventually

AS_NCCL = "Verbs(os.environ['NCCL_IBVERBS_LIB'])"

_CLONE_NEWNET = 0x40000000


@contextmanager
def private_network():
    """Moves this thread to a new network namespace, where 10.0.0.1 reaches all of 10.0.0.0/24.

    Threads that start meanwhile stay there, so gRPC, which keeps its threads, must not be used.
    """
    with Path("/proc/thread-self/ns/net").open("rb") as before:
        assert ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0
        try:
            script = "link set lo up\naddress add 10.0.0.1/24 dev lo\n"
            subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
            yield
        finally:
            enter_namespace(f"/proc/self/fd/{before.fileno()}")


def build_model_verbs(folder, options=()):
    """Makes libibverbs.so.1 and libmlx5.so.1, with the real ones' versions of symbols."""
    for name, version, needed in (
        ("verbs", "IBVERBS_1.1", []),
        ("mlx5", "MLX5_1.17", ["-Wl,--no-as-needed", folder / "libibverbs.so.1"]),
    ):
        library = f"lib{name.replace('verbs', 'ibverbs')}.so.1"
        (versions := folder / "versions.map").write_text(f"{version} {{ global: *; }};")
        linking = f"-Wl,-soname,{library},--version-script={versions}"
        source = Path(__file__).with_name(f"model_{name}.c")
        command = ["cc", *FLAGS, *options, "-shared", "-fPIC", linking, source, *needed]
        subprocess.run([*command, "-o", folder / library], check=True)


class ScriptedSteering:
    """Answers with each of `ports` in turn and then with 0, after `delay_s`, on its own thread."""

    def __init__(self, name):
        self.ports, self.delay_s, self.cause = [], 0, ""
        self.asked, self.limits_s, self.openings, self.closings = [], [], [], []
        self.openers, self.traits, self.answers = {}, {}, []
        self.moves_are_wanted = False
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._start(name))
        self._thread = Thread(target=self._loop.run_forever)
        self._thread.start()

    async def _start(self, name):
        return ShimServer(name, self)

    async def choose(self, opener, connection, within_s, traits):
        self.asked.append(connection)
        self.limits_s.append(within_s)
        if self.delay_s:
            await asyncio.sleep(self.delay_s)
        return Choice(self.ports.pop(0) if self.ports else 0, self.cause)

    def follows(self, opener, connection):
        return True

    def listening(self, opener):
        return False

    def set_open(self, opener, connection, is_open, traits=PLAIN):
        self.traits[connection] = traits
        self.openers[connection] = opener
        (self.openings if is_open else self.closings).append(connection)

    def wants_moves(self, opener):
        return self.moves_are_wanted

    def is_free(self, connection):
        return True

    def moved(self, opener, connection, port, cause=""):
        self.openers[connection._replace(src_port=port)] = opener
        self.answers.append((connection.src_port, port, cause))

    def move(self, connection, port):
        """Orders a move, once the queue pair's process takes orders."""
        opener = self.openers[connection]
        eventually(lambda: opener in self._server._movers)
        self._loop.call_soon_threadsafe(self._server.move, opener, connection, port)

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()


def without_controller(destinations):
    """The relay's own ranks and steering, for the launch `cafe` on a fabric of these addresses."""
    settings = replace(read_settings({}, controller="unix:/absent"), launch="cafe")
    ranks, rank = Ranks(), Rank(Join(settings, None, 1, frozenset()), None)
    ranks.link = Link(settings)  # It is never started.
    ranks.link.fabric_addresses = frozenset(destinations)
    with patch.object(Prober, "_run"):
        ranks.arrive(settings, rank)
    ranks.launches["cafe"].prober._may_want_probes = False
    return ranks, rank
