"""Tells the controller what Slurm runs, and places the held jobs that ask for it.

Slurm never waits for this process. Its hooks only touch a file, and a held job is released whether
or not the controller answers.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import grpc

from hocket.controller.api.client import Client
from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand, fold
from hocket.integrations.slurm import commands
from hocket.integrations.slurm.commands import Job, Node, SlurmError
from hocket.proto.names import GRANTED, PLACE, PLACED, UNPLACED, series_of
from hocket.proto.v1.batch_pb2 import ChooseServersRequest, SyncJobsRequest

PINNED_S = 60.0
"""A placed job that has not started after this long may start anywhere."""
_CALL_S = 5.0
_LOOK_EVERY_S = 0.5

log = logging.getLogger(__name__)


class Bridge:
    def __init__(self, controller: Client) -> None:
        self._controller = controller
        self._gpus: dict[tuple[str, str, str], dict[str, list[int]]] = {}
        self._pinned_at: dict[str, float] = {}
        self._unknown: set[str] = set()
        self._trouble = ""

    def follow(self, trigger: Path, every_s: float) -> NoReturn:
        """Sync when `trigger` changes, at most twice a second, and at least every `every_s`."""
        while True:
            seen, due_at = _changed_at(trigger), time.monotonic() + every_s
            self.sync()
            time.sleep(_LOOK_EVERY_S)
            while _changed_at(trigger) == seen and time.monotonic() < due_at:
                time.sleep(_LOOK_EVERY_S)

    def sync(self) -> bool:
        """Returns whether both Slurm and the controller answered."""
        try:
            jobs, nodes = commands.jobs(), commands.nodes()
        except SlurmError as error:
            self._note(str(error))
            return False
        pinned = self._still_pinned(jobs, time.monotonic())
        answered = self._tell([job for job in jobs if not job.is_pending] + pinned, nodes)
        taken = {name for job in pinned for name in expand(job.required)}
        until = time.monotonic() + (_CALL_S if answered else 0)
        for job in jobs:
            if (job.comment, job.reason) == (PLACE, "JobHeldUser"):
                taken.update(self._place(job, [n for n in nodes if n.name not in taken], until))
        return answered

    def _tell(self, jobs: Sequence[Job], nodes: Sequence[Node]) -> bool:
        with_gpus = {node.name for node in nodes if node.gpu_types}
        request = SyncJobsRequest(unavailable_servers={n.name for n in nodes if not n.is_usable})
        known, self._gpus = self._gpus, {}
        for job in (job for job in jobs if job.comment != GRANTED):
            names, key = expand(job.nodes or job.required), (job.id, job.started, job.nodes)
            if key in known:
                self._gpus[key] = known[key]
            elif job.nodes and with_gpus.intersection(names):
                with suppress(SlurmError, InputError):  # It then counts as having its nodes whole.
                    self._gpus[key] = commands.gpus_of(job.id)
            gpus = self._gpus.get(key, {})
            request.jobs.add(
                id=job.id,
                series=series_of(job.name, job.array_index if job.nodes else ""),
                servers=[{"name": name, "gpus": gpus.get(name)} for name in names],
            )
        try:
            reply = self._controller.SyncJobs(request, timeout=_CALL_S)
        except grpc.RpcError as error:
            self._note(f"the controller was not told: {error.code().name}", error.details() or "")
            return False
        self._note("")
        for verb, changed in (("finished", reply.finished), ("registered", reply.registered)):
            for name in changed:
                log.info("%s %s", verb, name)
        if unknown := set(reply.unknown_servers) - self._unknown:
            log.warning("the fabric has no server with GPUs named %s", fold(sorted(unknown)))
            self._unknown |= unknown
        return True

    def _place(self, job: Job, nodes: Sequence[Node], until: float) -> Sequence[str]:
        """Release a held job, on servers of the controller's choice if it can be had in time."""
        try:
            servers = self._choose(job, nodes, until - time.monotonic())
            commands.update(job.id, ReqNodeList=fold(servers), Comment=PLACED)
            log.info("placed job %s on %s", job.id, fold(servers))
        except (SlurmError, grpc.RpcError) as error:
            cause = error.details() if isinstance(error, grpc.RpcError) else error
            log.warning("job %s is left for Slurm to place: %s", job.id, cause)
            servers = ()
            with suppress(SlurmError):
                commands.update(job.id, Comment=UNPLACED)
        try:
            commands.release(job.id)
        except SlurmError as error:
            log.warning("job %s is still held: %s", job.id, error)
        return servers

    def _choose(self, job: Job, nodes: Sequence[Node], left_s: float) -> Sequence[str]:
        if job.array_index or job.required or job.features or job.reservation:
            raise SlurmError("it is an array, or has --nodelist, --constraint or --reservation")
        if not job.node_count.isdecimal():
            raise SlurmError(f"its count of nodes is {job.node_count}, and not one number")
        if left_s <= 0:
            raise SlurmError("the controller has not answered in time")
        (gpu_type, gpus), partition = job.gpus_per_node, job.partitions.partition(",")[0]
        candidates = {
            node.name
            for node in nodes
            if (node.partition, node.state) == (partition, "idle")
            and (not gpu_type or gpu_type in node.gpu_types)
        }
        request = ChooseServersRequest(
            series=series_of(job.name, ""),
            servers=int(job.node_count),
            gpus_per_server=gpus,
            candidates=candidates.difference(expand(job.excluded)),
        )
        return list(self._controller.ChooseServers(request, timeout=left_s).servers)

    def _still_pinned(self, jobs: Sequence[Job], now: float) -> list[Job]:
        """The placed jobs that have yet to start. Those that have waited too long are let go."""
        waiting = [job for job in jobs if job.is_pending and job.comment == PLACED]
        self._pinned_at = {job.id: self._pinned_at.get(job.id, now) for job in waiting}
        pinned = []
        for job in waiting:
            if now - self._pinned_at[job.id] < PINNED_S:
                pinned.append(job)
                continue
            log.warning(
                "job %s has not started on %s, and may start anywhere", job.id, job.required
            )
            with suppress(SlurmError):  # It has just started, or else the next round tries again.
                commands.update(job.id, ReqNodeList="", Comment=UNPLACED)
        return pinned

    def _note(self, trouble: str, details: str = "") -> None:
        """Log a trouble when it begins, and not at each round."""
        if trouble != self._trouble:
            message = f"{trouble}: {details}" if details else trouble
            log.warning("%s", message or "Slurm and the controller answer again")
        self._trouble = trouble


def _changed_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
