"""Placing the held jobs whose comments ask for it.

Any user can write any comment, so one only ever asks for something to be done to that user's job.
What has been placed, and where, is remembered here.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import grpc

from hocket.controller.api.client import Client
from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand, fold
from hocket.integrations.scheduler import CALL_S
from hocket.integrations.slurm import commands
from hocket.integrations.slurm.commands import Job, Node, Reservation, SlurmError
from hocket.proto.names import PLACE, PLACED, UNPLACED, series_of
from hocket.proto.v1.batch_pb2 import ChooseServersRequest, SyncJobsRequest

PINNED_S = 60.0
"""A placed job that has not started after this long may start anywhere."""
JOBS_A_ROUND = 8
"""Each job that is placed or let go costs slurmctld up to three calls."""

log = logging.getLogger(__name__)


class _Pin(NamedTuple):
    """A job that was found with the comment, and not placed by this process, keeps no servers."""

    since: float
    servers: Sequence[str] = ()


class HeldJobs:
    def __init__(self, controller: Client) -> None:
        self.is_behind = False
        """Whether some jobs were left for the next round."""
        self._controller = controller
        self._pins: dict[str, _Pin] = {}
        self._tried_at: dict[str, float] = {}

    def messages(self, jobs: Sequence[Job]) -> list[SyncJobsRequest.Job]:
        """The placed jobs that have yet to start, so that their servers are given to no other."""
        now = time.monotonic()
        waiting = [job for job in jobs if job.is_pending and job.comment == PLACED]
        self._pins = {job.id: self._pins.get(job.id, _Pin(now)) for job in waiting}
        return [
            SyncJobsRequest.Job(
                id=job.id,
                series=series_of(job.name, ""),
                servers=[{"name": name} for name in pin.servers],
            )
            for job in waiting
            if (pin := self._pins[job.id]).servers and now - pin.since < PINNED_S
        ]

    def attend(
        self,
        jobs: Sequence[Job],
        nodes: Sequence[Node],
        reservations: Sequence[Reservation],
        can_ask: bool,
    ) -> None:
        """Release the jobs that ask for a place, and let go of those that have waited too long."""
        now = time.monotonic()
        overdue = {job_id for job_id, pin in self._pins.items() if now - pin.since >= PINNED_S}
        due = [
            job
            for job in jobs
            if job.id in overdue or (job.comment, job.reason) == (PLACE, "JobHeldUser")
        ]
        # A job that Slurm will not change goes to the back, so that it keeps no other waiting.
        self._tried_at = {job.id: self._tried_at.get(job.id, 0.0) for job in due}
        due.sort(key=lambda job: self._tried_at[job.id])
        self.is_behind = any(not self._tried_at[job.id] for job in due[JOBS_A_ROUND:])
        for job in due[:JOBS_A_ROUND]:
            self._tried_at[job.id] = now
            if job.id in overdue:
                self._let_go(job)
                continue
            taken = {name for pin in self._pins.values() for name in pin.servers}
            free = [node for node in nodes if node.name not in taken]
            self._place(job, free, reservations, now + (CALL_S if can_ask else 0))

    def _let_go(self, job: Job) -> None:
        log.warning("job %s has not started where it was placed, and may start anywhere", job.id)
        # The id of an array or of a heterogeneous job's leader stands for all its parts.
        unpinned = {} if job.array_index or job.is_heterogeneous else {"ReqNodeList": ""}
        with suppress(SlurmError):  # It has just started, or else a later round tries again.
            commands.update(job.id, **unpinned, Comment=UNPLACED)

    def _place(
        self, job: Job, nodes: Sequence[Node], reservations: Sequence[Reservation], until: float
    ) -> None:
        """Release a held job, on servers of the controller's choice if it can be had in time."""
        try:
            request = _request_for(job, nodes, reservations)
            if (left_s := until - time.monotonic()) <= 0:
                raise SlurmError("the controller has not answered in time")
            servers = list(self._controller.ChooseServers(request, timeout=left_s).servers)
            commands.update(job.id, ReqNodeList=fold(servers), Comment=PLACED)
            self._pins[job.id] = _Pin(time.monotonic(), servers)
            log.info("placed job %s on %s", job.id, fold(servers))
        except (SlurmError, InputError, grpc.RpcError) as error:
            cause = error.details() if isinstance(error, grpc.RpcError) else error
            log.warning("job %s is left for Slurm to place: %s", job.id, cause)
            with suppress(SlurmError):
                commands.update(job.id, Comment=UNPLACED)
        try:
            commands.release(job.id)
        except SlurmError as error:
            log.warning("job %s is still held: %s", job.id, error)


def _request_for(
    job: Job, nodes: Sequence[Node], reservations: Sequence[Reservation]
) -> ChooseServersRequest:
    if job.array_index or job.is_heterogeneous or job.required or job.features:
        raise SlurmError("it is an array or heterogeneous, or has --nodelist or --constraint")
    if not (job.node_count.isdecimal() and len(job.node_count) < 8):
        raise SlurmError(f"its count of nodes is {job.node_count[:40]!r}, and not one number")
    (gpu_type, gpus), partition = job.gpus_per_node, job.partitions.partition(",")[0]
    candidates = {
        node.name
        for node in nodes
        if node.partition == partition
        and node.state in (("idle", "reserved", "maint") if job.reservation else ("idle",))
        and (not gpu_type or gpu_type in node.gpu_types)
    }
    own = [each for each in reservations if each.name == job.reservation and each.is_active]
    if job.reservation:
        candidates &= own[0].nodes if own else set()
    # It may start as late as it stays pinned, and must then end before a reservation begins.
    ends_unix_s = time.time() + PINNED_S + job.time_limit_s
    for each in reservations:
        if each not in own and each.start_unix_s < ends_unix_s:
            candidates -= each.nodes
    return ChooseServersRequest(
        series=series_of(job.name, ""),
        servers=int(job.node_count),
        gpus_per_server=gpus,
        candidates=candidates.difference(expand(job.excluded)),
    )
