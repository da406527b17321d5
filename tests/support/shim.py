"""A private network, and a relay's end of the shim, for programs that load it."""

import asyncio
import ctypes
import subprocess
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

from hocket.agent.shim.library import FLAGS
from hocket.agent.shim.server import ANSWER_WITHIN_S, ShimServer
from hocket.emulation.network.namespaces import enter_namespace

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
    """Answers with `ports`, after `delay_s`, on a thread of its own."""

    def __init__(self, name):
        self.ports, self.delay_s, self.answer_within_s = (), 0, ANSWER_WITHIN_S
        self.asked, self.openings, self.closings = [], [], []
        self.openers = {}
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._start(name))
        self._thread = Thread(target=self._loop.run_forever)
        self._thread.start()

    async def _start(self, name):
        return ShimServer(name, self)

    async def ports_for(self, opener, connection):
        self.asked.append(connection)
        if self.delay_s:
            await asyncio.sleep(self.delay_s)
        return self.ports

    def listening(self, opener):
        return False

    def opened(self, opener, connection):
        self.openers[connection] = opener
        self.openings.append(connection)

    def closed(self, opener, connection):
        self.closings.append(connection)

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()
