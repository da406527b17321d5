"""A job that is a user's own command: one process for each rank, under `hocket run`."""

import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired

from hocket.emulation.network.emulated import Network
from hocket.emulation.network.sandbox import Process
from hocket.simulation.faults import RankFault
from hocket.traffic.job import Job

_FIRST_RENDEZVOUS_PORT = 29500
_GRACE_S = 1.0
_FAULT_HOOK = Path(__file__).with_name("fault_hook.py")


class CommandJob:
    """A command that runs during the `with` block. Each rank gets torchrun's variables.

    With no `controller`, it runs without Hocket. `number` tells apart the jobs of one lab, which
    may share hosts. Only a job that is `fallible` can be given faults.
    """

    def __init__(
        self,
        network: Network,
        job: Job,
        command: Sequence[str],
        controller: str | None,
        number: int,
        folder: Path = Path(),
        fallible: bool = False,
    ) -> None:
        self.job = job
        self._network, self._controller, self._number = network, controller, number
        launcher = [sys.executable, "-m", "hocket.cli", "run", "--"] if controller else []
        self._command = [*launcher, *command]
        self._folder = folder.resolve()
        self._processes: list[Process] = []
        self._is_fallible, self._hook_folder = fallible, network.folder / "fault-hook"
        self._faults: Sequence[RankFault] = ()

    def __enter__(self) -> "CommandJob":
        if self._is_fallible and not self._hook_folder.exists():
            self._hook_folder.mkdir()
            (self._hook_folder / "sitecustomize.py").symlink_to(_FAULT_HOOK)
        for rank, host in enumerate(self.job.hosts):
            self._network.sandbox.log_path(self._log(rank)).write_text("")
            self._faults_path(rank).unlink(missing_ok=True)
            options = {"env": self._variables(rank), "log": self._log(rank), "cwd": self._folder}
            self._processes.append(self._network.spawn(self._command, host, **options))
        return self

    def __exit__(self, *_: object) -> None:
        """End the ranks as a launcher does, so that their end is not taken for a crash."""
        for number in (signal.SIGTERM, signal.SIGCONT):
            for process in self._processes:
                _signal_group(process, number)
        deadline = time.monotonic() + _GRACE_S
        for process in self._processes:
            with suppress(TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            _signal_group(process, signal.SIGKILL)
            process.wait()

    def impose(self, faults: Sequence[RankFault]) -> None:
        """Give the ranks these faults, in place of those that they had.

        Signals freeze and crash any program. The rest is done by a hook in PyTorch.
        """
        before, self._faults = self._faults, faults
        for rank, process in enumerate(self._processes):
            own, had = ([f for f in each if f.rank == rank] for each in (faults, before))
            if own == had:
                continue
            told = [{"failure": f.failure, "slow_s": f.slow_s, "every": f.every} for f in own]
            (draft := self._faults_path(rank).with_suffix(".new")).write_text(json.dumps(told))
            draft.replace(self._faults_path(rank))
            failures = {fault.failure for fault in own}
            _signal_group(process, signal.SIGSTOP if "freeze" in failures else signal.SIGCONT)
            if "crash" in failures:
                _signal_group(process, signal.SIGKILL)

    def is_running(self) -> bool:
        """Whether any rank runs. It raises once one has failed, since its peers would wait."""
        codes = [process.poll() for process in self._processes]
        crashed = {fault.rank for fault in self._faults if fault.failure == "crash"}
        for rank, code in sorted(enumerate(codes), key=lambda each: each[0] not in crashed):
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

    def _faults_path(self, rank: int) -> Path:
        return self._network.folder / f"{self._log(rank)}-faults.json"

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
        if self._is_fallible:
            folders = filter(None, [str(self._hook_folder), os.environ.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join(folders)
            variables["LAB_RANK_FAULTS"] = self._faults_path(rank)
        return {name: str(value) for name, value in variables.items()}


def _signal_group(process: Process, number: int) -> None:
    """A rank leads a group of its own, which has whatever it started."""
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)
