"""Slurm as a `Scheduler`.

Slurm never waits for this process. Its hooks only touch a file, and a held job is released whether
or not the controller answers.
"""

import logging
import math
import time
from pathlib import Path

from hocket.controller.api.client import Client
from hocket.integrations.health import Cap
from hocket.integrations.scheduler import View
from hocket.integrations.slurm import commands
from hocket.integrations.slurm.attempts import fit_before_reservations
from hocket.integrations.slurm.commands import Job, Node, Reservation, SlurmError
from hocket.integrations.slurm.drains import Drains
from hocket.integrations.slurm.held_jobs import HeldJobs
from hocket.integrations.slurm.running_jobs import RunningJobs
from hocket.proto.v1.batch_pb2 import SyncJobsRequest

_LOOK_EVERY_S = 0.5
_BLOCKS_EVERY_S = 300.0

log = logging.getLogger(__name__)


class SlurmCluster:
    """With no `cap`, no node is drained or resumed. Launched jobs may use `own_reservation`."""

    def __init__(
        self, controller: Client, trigger: Path, cap: Cap | None = None, own_reservation: str = ""
    ) -> None:
        self._trigger, self._own_reservation = trigger, own_reservation
        self._running, self._held = RunningJobs(), HeldJobs(controller)
        self._drains = Drains(cap) if cap else None
        self._triggered_at: int | None = None
        self._jobs: list[Job] = []
        self._nodes: list[Node] = []
        self._reservations: list[Reservation] = []
        self._blocks, self._blocks_read_at = SyncJobsRequest.Blocks(), -math.inf

    @property
    def is_behind(self) -> bool:
        """Whether the last round left work for the next, to spare slurmctld."""
        return self._running.is_behind or self._held.is_behind

    def read(self) -> SyncJobsRequest:
        self._triggered_at = _changed_at(self._trigger)
        self._jobs, self._nodes = commands.jobs(), commands.nodes()
        self._reservations = commands.reservations()
        self._read_blocks(time.monotonic())
        unavailable = {node.name for node in self._nodes if not node.is_usable}
        for each in self._reservations:
            if each.is_active and each.name != self._own_reservation:
                unavailable |= each.nodes
        jobs = self._running.messages(self._jobs, self._nodes) + self._held.messages(self._jobs)
        return SyncJobsRequest(jobs=jobs, unavailable_servers=unavailable, blocks=self._blocks)

    def act(self, view: View | None) -> None:
        faulty = view.health.faults if view else ()
        sound = [node for node in self._nodes if node.name not in faulty]
        self._held.attend(self._jobs, sound, self._reservations, can_ask=view is not None)
        fit_before_reservations(self._jobs, self._reservations)
        if view and self._drains:
            self._drains.apply(view.health, self._nodes)

    def wait(self, timeout_s: float) -> None:
        due_at = time.monotonic() + timeout_s
        while not self.is_behind:
            if _changed_at(self._trigger) != self._triggered_at or time.monotonic() >= due_at:
                return
            time.sleep(_LOOK_EVERY_S)

    def _read_blocks(self, now: float) -> None:
        if now - self._blocks_read_at >= _BLOCKS_EVERY_S:
            self._blocks_read_at = now
            try:
                self._blocks = commands.blocks()
            except SlurmError as error:
                log.debug("the topology is taken to be as it was: %s", error)


def _changed_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
