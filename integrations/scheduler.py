"""The interface to a scheduler, and the loop that joins one to the controller.

Each round sends the scheduler's whole state and fetches the controller's, so whatever was missed in
an outage is made good by the next round. The scheduler itself never waits for this process.
"""

import json
import logging
import time
from dataclasses import dataclass
from typing import NoReturn, Protocol

import grpc

from hocket.controller.api.client import Client
from hocket.formats.errors import InputError
from hocket.formats.hostlists import fold
from hocket.integrations.health import ServerHealth, Verdict
from hocket.proto.v1.batch_pb2 import GetFabricRequest, SyncJobsReply, SyncJobsRequest
from hocket.proto.v1.controller_pb2 import GetStateRequest, State
from hocket.topology.document import fabric_from_document
from hocket.topology.fabric import Fabric

CALL_S = 5.0
"""How long the controller has to answer one call."""
_FABRIC_CALL_S = 60.0
_LEAST_REST_S, _MOST_REST_S = 0.5, 60.0
_REST_PER_READ = 9
"""The loop rests this many times as long as it read, so it backs off from a busy scheduler."""

log = logging.getLogger(__name__)


class SchedulerError(Exception):
    """The scheduler did not answer, or refused."""


@dataclass(frozen=True)
class View:
    """What the controller said in one round."""

    fabric: Fabric
    """It stays the same object until the controller has another fabric."""
    state: State
    """It has the jobs and the open incidents."""
    health: Verdict


class Scheduler(Protocol):
    def read(self) -> SyncJobsRequest:
        """All the jobs that hold servers, and the servers on which nothing would be started.

        A job that is left out is finished, so this raises `SchedulerError` rather than give a part.
        """

    def act(self, view: View | None) -> None:
        """Make the changes that the last `read` calls for. It may raise `SchedulerError`.

        With no view the controller is away: let go of what waits for it, and clear nothing.
        """

    def wait(self, timeout_s: float) -> None:
        """Return once something may have changed since `read` began, or when the time is up."""


class Bridge:
    def __init__(self, scheduler: Scheduler, controller: Client, health: ServerHealth) -> None:
        self._scheduler, self._controller, self._health = scheduler, controller, health
        self._fabric: tuple[str, Fabric] | None = None
        self._read_s = 0.0
        self._unknown: set[str] = set()
        self._trouble = ""

    def follow(self, every_s: float) -> NoReturn:
        """Run a round at each change, and otherwise each `every_s`."""
        while True:
            due_at = time.monotonic() + every_s
            self.sync()
            time.sleep(min(max(_LEAST_REST_S, _REST_PER_READ * self._read_s), _MOST_REST_S))
            self._scheduler.wait(max(0.0, due_at - time.monotonic()))

    def sync(self) -> bool:
        """Run one round. Returns whether both the scheduler and the controller answered."""
        view, trouble, details = None, "", ""
        try:
            request = self._read()
            try:
                view = self._ask(request)
            except grpc.RpcError as error:
                trouble = f"the controller was not told: {error.code().name}"
                details = error.details() or ""
            except InputError as error:
                trouble, details = "the controller's fabric cannot be read", str(error)
            self._scheduler.act(view)
        except SchedulerError as error:
            trouble, details = str(error), ""
        if view is None:
            self._health.lose_sight()
        if trouble != self._trouble:  # It is logged when it begins, and not at each round.
            message = f"{trouble}: {details}" if details else trouble
            log.warning("%s", message or "the scheduler and the controller answer again")
        self._trouble = trouble
        return not trouble

    def _read(self) -> SyncJobsRequest:
        began = time.monotonic()
        try:
            return self._scheduler.read()
        finally:
            self._read_s = time.monotonic() - began

    def _ask(self, request: SyncJobsRequest) -> View:
        reply: SyncJobsReply = self._controller.SyncJobs(request, timeout=CALL_S)
        self._log_changes(reply)
        if not self._fabric or self._fabric[0] != reply.fabric_digest:
            sent = self._controller.GetFabric(GetFabricRequest(), timeout=_FABRIC_CALL_S)
            self._fabric = sent.digest, fabric_from_document(json.loads(sent.document))
        fabric = self._fabric[1]
        state: State = self._controller.GetState(GetStateRequest(), timeout=CALL_S)
        covered = state.echoes.links_covered
        health = self._health.review(state.incidents, fabric, time.monotonic(), covered)
        return View(fabric, state, health)

    def _log_changes(self, reply: SyncJobsReply) -> None:
        for verb, changed in (("finished", reply.finished), ("registered", reply.registered)):
            for name in changed:
                log.info("%s %s", verb, name)
        if unknown := set(reply.unknown_servers) - self._unknown:
            log.warning("the fabric has no server with GPUs named %s", fold(sorted(unknown)))
            self._unknown |= unknown
