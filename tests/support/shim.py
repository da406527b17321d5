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
from hocket.proto.framing import UNFRAMED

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


def build_model_verbs(folder):
    versions = folder / "versions.map"
    versions.write_text("IBVERBS_1.1 { global: *; };")
    options = f"-Wl,-soname,libibverbs.so.1,--version-script={versions}"
    source, library = Path(__file__).with_name("model_verbs.c"), folder / "libibverbs.so.1"
    subprocess.run(["cc", *FLAGS, "-shared", "-fPIC", options, source, "-o", library], check=True)


class ScriptedSteering:
    """Answers with each of `ports` in turn and then with 0, after `delay_s`, on its own thread."""

    def __init__(self, name):
        self.ports, self.delay_s, self.cause = [], 0, ""
        self.asked, self.limits_s, self.openings, self.closings = [], [], [], []
        self.openers = {}
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._start(name))
        self._thread = Thread(target=self._loop.run_forever)
        self._thread.start()

    async def _start(self, name):
        return ShimServer(name, self)

    async def choose(self, opener, connection, within_s, framing):
        self.asked.append(connection)
        self.limits_s.append(within_s)
        if self.delay_s:
            await asyncio.sleep(self.delay_s)
        return Choice(self.ports.pop(0) if self.ports else 0, self.cause)

    def follows(self, opener, connection):
        return True

    def listening(self, opener):
        return False

    def set_open(self, opener, connection, is_open, framing=UNFRAMED):
        self.openers[connection] = opener
        (self.openings if is_open else self.closings).append(connection)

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
