"""The real daemon on loopback, inside the test's process so that its parts can be made to fail."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager, suppress

import grpc

from hocket.controller import workers
from hocket.controller.api.client import connect
from hocket.controller.configuration import configure
from hocket.controller.daemon import Daemon
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import GetJobRequest, GetStateRequest
from hocket.topology.document import fabric_to_document

# Each worker runs the main script's imports again, unless the fork server has them already.
workers.PRELOADED.append("pytest")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class LocalDaemon:
    def __init__(self, folder, fabric, **flags):
        self.fabric_path = folder / "fabric.json"
        self.fabric_path.write_text(json.dumps(fabric_to_document(fabric)))
        self.flags = {
            "fabric": self.fabric_path,
            "store": str(folder / "hocket.db"),
            "listen": free_address(),
            "openflow": free_address(),
            "http": "off",
        } | flags
        self.address, self.openflow = self.flags["listen"], self.flags["openflow"]

    def __enter__(self):
        self.daemon = Daemon(lambda: configure(None, self.flags))
        self.thread = threading.Thread(target=asyncio.run, args=[self._run()])
        self.thread.start()
        wait_for(lambda: self.pipeline or not self.thread.is_alive(), "the daemon to start")
        assert self.pipeline
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.task.cancel)
        self.thread.join(60)

    async def _run(self):
        self.loop, self.task = asyncio.get_running_loop(), asyncio.current_task()
        with suppress(asyncio.CancelledError):
            await self.daemon.run()

    @property
    def pipeline(self):
        return self.daemon.pipeline

    def client(self, token=None):
        return connect(self.address, token)

    def call(self, method, request, token=None):
        with self.client(token) as stub:
            return getattr(stub, method)(request, timeout=60)

    def state(self):
        return self.call("GetState", GetStateRequest(with_paths=True))

    def job(self, name):
        return self.call("GetJob", GetJobRequest(job=name))


@contextmanager
def refused(code, details=""):
    try:
        yield
    except grpc.RpcError as error:
        outcome = error.code().name, error.details()
    else:
        outcome = "OK", ""
    assert outcome[0] == code, outcome
    assert details in outcome[1]
