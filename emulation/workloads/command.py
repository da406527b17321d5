"""A job that is a user's own command: one process for each rank, under `hocket run`."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from hocket.emulation.network.emulated import Network
from hocket.emulation.network.sandbox import Process
from hocket.traffic.job import Job

_FIRST_RENDEZVOUS_PORT = 29500


class CommandJob:
    """A command that runs during the `with` block. Each rank gets torchrun's variables.

    With no `controller`, it runs without Hocket. `number` tells apart the jobs of one lab, which
    may share hosts.
    """

    def __init__(
        self,
        network: Network,
        job: Job,
        command: Sequence[str],
        controller: str | None,
        number: int,
        folder: Path = Path(),
    ) -> None:
        self.job = job
        self._network, self._controller, self._number = network, controller, number
        launcher = [sys.executable, "-m", "hocket.cli", "run", "--"] if controller else []
        self._command = [*launcher, *command]
        self._folder = folder.resolve()
        self._processes: list[Process] = []

    def __enter__(self) -> "CommandJob":
        for rank, host in enumerate(self.job.hosts):
            self._network.sandbox.log_path(self._log(rank)).write_text("")
            options = {"env": self._variables(rank), "log": self._log(rank), "cwd": self._folder}
            self._processes.append(self._network.spawn(self._command, host, **options))
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()

    def is_running(self) -> bool:
        """Whether any rank runs. It raises once one has failed, since its peers would wait."""
        codes = [process.poll() for process in self._processes]
        for rank, code in enumerate(codes):
            if code:
                what = f"rank {rank} of job {self.job.name!r} exited with status {code}"
                raise self._network.sandbox.failure(what, self._log(rank))
        return None in codes

    def pause(self) -> None:
        for process in self._processes:
            process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        for process in self._processes:
            process.send_signal(signal.SIGCONT)

    def output(self, rank: int = 0) -> str:
        return self._network.sandbox.log_path(self._log(rank)).read_text(errors="replace")

    def _log(self, rank: int) -> str:
        return f"job{self._number}-rank{rank}"

    def _variables(self, rank: int) -> dict[str, str]:
        job, hosts = self.job, self._network.fabric.hosts
        host = job.hosts[rank]
        variables = {
            "RANK": rank,
            "WORLD_SIZE": len(job.hosts),
            "LOCAL_RANK": sum(hosts[h].server == hosts[host].server for h in job.hosts[:rank]),
            "MASTER_ADDR": hosts[job.hosts[0]].address,
            "MASTER_PORT": _FIRST_RENDEZVOUS_PORT + self._number,
            "GLOO_SOCKET_IFNAME": self._network.interface(host),
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", 1),
            "PYTHONUNBUFFERED": 1,
        }
        if self._controller:
            variables |= {
                "HOCKET_CONTROLLER": self._controller,
                "HOCKET_JOB": job.name,
                "HOCKET_STEERING": job.steering,
                "HOCKET_PACE": int(job.can_pace),
            }
        return {name: str(value) for name, value in variables.items()}
