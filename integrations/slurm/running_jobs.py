"""The jobs that hold nodes, as the controller is told of them."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand
from hocket.integrations.slurm import commands
from hocket.integrations.slurm.commands import Job, Node, SlurmError
from hocket.proto.names import GRANTED, series_of
from hocket.proto.v1.batch_pb2 import SyncJobsRequest

LOOKUPS_A_ROUND = 16
"""An array may start thousands of tasks at once, and each lookup is a call to slurmctld."""
_TRIES = 3

_Key = tuple[str, str, str]
_Gpus = Mapping[str, Sequence[int]]

log = logging.getLogger(__name__)


class RunningJobs:
    def __init__(self) -> None:
        self.is_behind = False
        """Whether some jobs' GPUs were left for the next round."""
        self._gpus: dict[_Key, _Gpus] = {}
        self._failures = Counter[_Key]()
        self._unreadable: set[str] = set()

    def messages(self, jobs: Sequence[Job], nodes: Sequence[Node]) -> list[SyncJobsRequest.Job]:
        """The components of a heterogeneous job make one job."""
        running = {job: self._nodes_of(job) for job in jobs if not job.is_pending}
        self._unreadable &= {job.id for job in running}
        self._look_up(running, {node.name: node.gpus for node in nodes})
        messages: dict[str, SyncJobsRequest.Job] = {}
        for job in sorted(running, key=lambda job: (len(job.id), job.id)):
            if not (message := messages.get(job.leader)):
                message = messages[job.leader] = SyncJobsRequest.Job(
                    id=job.leader,
                    series=series_of(job.name, job.array_index),
                    claims_grant=job.comment == GRANTED,
                )
            gpus = self._gpus.get(_key(job))
            message.gpus_unknown |= gpus is None or job.id in self._unreadable
            for name in running[job]:
                message.servers.add(name=name, gpus=(gpus or {}).get(name))
        return list(messages.values())

    def _nodes_of(self, job: Job) -> list[str]:
        try:
            return expand(job.nodes)
        except InputError as error:
            if job.id not in self._unreadable:
                log.warning("the nodes of job %s cannot be read: %s", job.id, error)
            self._unreadable.add(job.id)
            return []

    def _look_up(self, running: Mapping[Job, Sequence[str]], gpus_on: Mapping[str, int]) -> None:
        known, self._gpus, wanted = self._gpus, {}, []
        for job, names in running.items():
            key, asked = _key(job), job.gpus_per_node[1]
            if key in known:
                self._gpus[key] = known[key]
            elif self._failures[key] >= _TRIES or all(gpus_on.get(n, 0) <= asked for n in names):
                self._gpus[key] = {}  # It counts as having its nodes whole.
            else:
                wanted.append(key)
        self._failures = Counter({key: self._failures[key] for key in wanted})
        for key in sorted(wanted, key=self._failures.__getitem__)[:LOOKUPS_A_ROUND]:
            self._failures[key] += 1
            with suppress(SlurmError):
                self._gpus[key] = commands.gpus_of(key[0])
            if key not in self._gpus:
                break  # If slurmctld has stopped answering, each further try would wait as long.
        self.is_behind = any(key not in self._gpus for key in wanted)


def _key(job: Job) -> _Key:
    """A job that is requeued keeps its id."""
    return job.id, job.started, job.nodes
