"""Follows a job's grant: starts its command, has it checkpoint in time, and starts it again."""

import logging
import math
import re
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from hocket.agent.elastic.attempt import Attempt
from hocket.agent.elastic.processes import Processes
from hocket.agent.elastic.starters import Start, Starter
from hocket.agent.grants import GrantWatcher
from hocket.proto.v1.planner_pb2 import Grant

_POLL_S = 0.1
_KILL_AHEAD_S = 1.0
"""The processes are killed up to this long before their hosts may be granted again."""

log = logging.getLogger("hocket.launch")


@dataclass(frozen=True)
class Command:
    """`progress` finds the steps made in a line of output. Signal 0 asks for nothing."""

    words: Sequence[str]
    per_server: bool
    checkpoint_signal: int
    progress: re.Pattern[str]
    restarts: int
    variables: Mapping[str, str]

    @property
    def runs_per_server(self) -> bool:
        """torchrun starts the ranks of its server itself."""
        is_torchrun = Path(self.words[0]).name == "torchrun"
        return self.per_server or is_torchrun or "torch.distributed.run" in self.words[1:4]


class Follower:
    def __init__(self, command: Command, starter: Starter, watcher: GrantWatcher) -> None:
        self.steps_done: int | None = None
        """As the command last printed."""
        self._command, self._starter, self._watcher = command, starter, watcher
        self._interrupts: list[int] = []
        self._failures = 0

    def run(self) -> int:
        """Follow the job to its end. Returns 0 if it has finished, or else a status to exit with.

        A first signal has the job save and stop, and a second kills it.
        """
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
                signal.signal(number, lambda number, _: self._interrupts.append(number))
        try:
            status = self._follow()
        finally:
            if not self._watcher.finish():
                log.warning("the controller did not hear that it ended; its lease frees its GPUs")
        at = "" if self.steps_done is None else f" at step {self.steps_done}"
        log.info("%s%s", f"ended with status {status}" if status else "finished", at)
        return status

    def _follow(self) -> int:
        while grant := self._next_grant():
            promise = ", with no promise" * (grant.HasField("deadline") and not grant.promised)
            where = grant.slurm_node_list or f"{len(grant.servers)} servers"
            log.info("granted %d %s on %s%s", len(grant.hosts), grant.gpu_type, where, promise)
            status = self._run_attempt(grant)
            if status is None:
                self._watcher.release(self._steps_to_report(grant))
            elif status and self._failures < self._command.restarts:
                self._failures += 1
                log.warning("failed with status %d; restart %d follows", status, self._failures)
            else:
                return status
        if self._interrupts:
            return 128 + self._interrupts[0]
        log.warning("the controller has ended the job")
        return 1

    def _next_grant(self) -> Grant | None:
        said = False
        while not self._interrupts:
            if grant := self._watcher.wait_for_hosts(_POLL_S):
                return grant
            state = self._watcher.grant and self._watcher.grant.state
            if state == Grant.STATE_ENDED:
                break
            if state == Grant.STATE_WAITING and not said:
                log.info("waiting for GPUs")
                said = True
        return None

    def _run_attempt(self, grant: Grant) -> int | None:
        """The command's exit status, or None if it was asked to stop."""
        start = self._starter(grant)
        attempt = self._attempt(grant, start)
        with closing(Processes(start, attempt, lambda line: self._read(line, grant))) as processes:
            status = None
            while status is None and not (self._interrupts or self._watcher.should_checkpoint):
                status = processes.status_within(_POLL_S)
            if status is None:
                self._stop(processes, grant)
                return None
        # A script that watches its own grant may have heard of a change first, and left.
        now = self._watcher.ask() or grant
        is_revoked = now.state == Grant.STATE_CHECKPOINT or now.generation != grant.generation
        return None if is_revoked and now.state != Grant.STATE_ENDED else status

    def _stop(self, processes: Processes, grant: Grant) -> None:
        if not processes.have_started:
            return
        asked_at, kill_at = time.monotonic(), math.inf
        log.info("asking for a checkpoint within %.0f s", self._seconds_left(grant))
        processes.ask_for_checkpoint()
        while processes.status_within(_POLL_S) is None:
            left_s = self._seconds_left(grant)
            kill_at = min(kill_at, time.monotonic() + left_s - min(_KILL_AHEAD_S, left_s / 10))
            if time.monotonic() >= kill_at or len(self._interrupts) > 1:
                log.warning("killing it after %.1f s", time.monotonic() - asked_at)
                return
        log.info("stopped in %.1f s", time.monotonic() - asked_at)
        if self.steps_done is None:
            log.warning("no line of its output gave its step, so the planner cannot follow it")

    def _seconds_left(self, grant: Grant) -> float:
        now = self._watcher.grant or grant
        if now.state == Grant.STATE_ENDED:
            return grant.checkpoint_seconds
        # With any other generation, the time ran out unheard and the hosts may be another job's.
        return now.checkpoint_seconds if now.generation == grant.generation else 0.0

    def _read(self, line: str, grant: Grant) -> None:
        found = self._command.progress.search(line)
        digits = (found[1] or "") if found else ""
        if digits.isdecimal() and len(digits) < 17 and int(digits) <= grant.steps:
            self.steps_done = int(digits)
            self._watcher.report(self._steps_to_report(grant))

    def _steps_to_report(self, grant: Grant) -> float:
        """Never all of them: that would free the GPUs while the last checkpoint is written."""
        if self.steps_done is None:
            return (self._watcher.grant or grant).steps_done
        return min(self.steps_done, grant.steps - 1)

    def _attempt(self, grant: Grant, start: Start) -> Attempt:
        command = self._command
        environment = {
            "HOCKET_JOB": grant.job,
            "HOCKET_GENERATION": str(grant.generation),
            "HOCKET_STEPS": f"{grant.steps:.0f}",
            **({"HOCKET_PLAN": grant.plan} if grant.plan else {}),
            **command.variables,
            **grant.variables,
        }
        how = [*command.words, *grant.arguments], command.runs_per_server, command.checkpoint_signal
        hosts = list(grant.hosts) if start.is_local else []
        return Attempt(*how, start.master, start.master_port, [*grant.servers], hosts, environment)
