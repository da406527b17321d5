"""Follows a job's grant: starts its command, has it checkpoint in time, and starts it again."""

import logging
import math
import re
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from hocket.agent.elastic.attempt import KILLED, Attempt, kill_time
from hocket.agent.elastic.processes import Processes
from hocket.agent.elastic.progress import step_in
from hocket.agent.elastic.slurm import TIME_LIMIT, SlurmJob
from hocket.agent.elastic.starters import Start, Starter
from hocket.agent.grants import GrantWatcher
from hocket.proto.v1.planner_pb2 import Grant

MISSED = 3
"""The exit status of a job that made all its steps, but after its deadline."""
_POLL_S = 0.1
_IDLE_LIMITS = 3
"""A job is given up once it has made no step through this many time limits in a row."""

log = logging.getLogger("hocket.launch")


@dataclass(frozen=True)
class Command:
    """`progress` finds the steps made in a line of output. Signal 0 asks for nothing."""

    words: Sequence[str]
    per_server: bool
    checkpoint_signal: int
    progress: re.Pattern[str] | None
    restarts: int
    variables: Mapping[str, str]

    @property
    def runs_per_server(self) -> bool:
        """torchrun starts the ranks of its server itself."""
        is_torchrun = Path(self.words[0]).name == "torchrun"
        return self.per_server or is_torchrun or "torch.distributed.run" in self.words[1:4]


class _InterruptedError(Exception):
    """Slurm ended an attempt that did nothing wrong."""


class Follower:
    def __init__(self, command: Command, starter: Starter, watcher: GrantWatcher) -> None:
        self.steps_done: int | None = None
        """As the command last printed."""
        self._command, self._starter, self._watcher = command, starter, watcher
        self._interrupts: list[int] = []
        self._failures = 0
        self._steps_at_limits: list[int | None] = []
        self._deadline: float | None = None
        self._was_promised = self._has_warned = False

    def run(self) -> int:
        """Follow the job to its end. Returns 0 if it has finished, or else a status to exit with.

        A first signal has the job save and stop, and a second kills it.
        """
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
                signal.signal(number, lambda number, _: self._interrupts.append(number))
        try:
            status, ended_at = self._follow(), time.time()
        finally:
            if not self._watcher.finish():
                log.warning("the controller did not hear that it ended; its lease frees its GPUs")
        at = "" if self.steps_done is None else f" at step {self.steps_done}"
        if not status and self._deadline and (late_s := ended_at - self._deadline) > 0:
            log.warning("finished%s, but missed its deadline by %s", at, _span(late_s))
            return MISSED
        log.info("%s%s", f"ended with status {status}" if status else "finished", at)
        return status

    def _follow(self) -> int:
        while grant := self._next_grant():
            promise = ", with no promise" * (grant.HasField("deadline") and not grant.promised)
            where = grant.slurm_node_list or f"{len(grant.servers)} servers"
            log.info("granted %d %s on %s%s", len(grant.hosts), grant.gpu_type, where, promise)
            try:
                status = self._run_attempt(grant)
            except _InterruptedError as why:
                if str(why) == TIME_LIMIT and self._gets_nowhere():
                    log.warning(
                        "it made no step in %d time limits, so it is given up", _IDLE_LIMITS
                    )
                    return 1
                log.info("its Slurm job %s; it starts again", why)
                continue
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
            self._mind_deadline()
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
        start, job = self._starter(grant), None
        attempt = self._attempt(grant, start)

        def read(line: str) -> None:
            if job:
                job.read(line)
            if (step := step_in(line, grant.steps, self._command.progress)) is not None:
                self.steps_done = step
                self._watcher.report(self._steps_to_report(grant))

        with ExitStack() as stack:
            if not start.is_local:
                job = stack.enter_context(closing(SlurmJob(self._watcher.name_scheduler_job)))
            processes = stack.enter_context(closing(Processes(start, attempt, read)))
            while (status := processes.status_within(_POLL_S)) is None:
                self._mind_deadline()
                if self._interrupts or self._watcher.should_checkpoint:
                    self._stop(processes, grant)
                    return None
                if job and job.is_ending(grant.checkpoint_seconds):
                    self._stop(processes, grant)
                    raise _InterruptedError(TIME_LIMIT)
        # The guard, or a script that watches its own grant, may have heard of a change first.
        now = self._watcher.ask() or self._now(grant)
        if now.state == Grant.STATE_ENDED:
            return None if status else 0
        if now.state == Grant.STATE_CHECKPOINT or now.generation != grant.generation:
            return None
        # Even a status of 0 may only say that the command saved when Slurm signalled it.
        if job and (why := job.interruption()):
            raise _InterruptedError(why)
        return status

    def _stop(self, processes: Processes, grant: Grant) -> None:
        if not processes.have_started:
            return
        asked_at, kill_at = time.monotonic(), math.inf
        log.info("asking for a checkpoint within %.0f s", self._now(grant).checkpoint_seconds)
        processes.ask_for_checkpoint()
        status = None
        while status is None and len(self._interrupts) < 2:
            kill_at = min(kill_at, kill_time(self._now(grant), grant.generation, time.monotonic()))
            if time.monotonic() >= kill_at:
                break
            status = processes.status_within(min(_POLL_S, kill_at - time.monotonic()))
        if status in (None, KILLED):
            log.warning("killing it after %.1f s", time.monotonic() - asked_at)
            return
        log.info("stopped in %.1f s", time.monotonic() - asked_at)
        if self.steps_done is None:
            log.warning("no line of its output gave its step, so the planner cannot follow it")

    def _now(self, grant: Grant) -> Grant:
        return self._watcher.grant or grant

    def _gets_nowhere(self) -> bool:
        """Note that a time limit was reached. A job that prints no step cannot be judged."""
        self._steps_at_limits.append(self.steps_done)
        latest = self._steps_at_limits[-_IDLE_LIMITS - 1 :]
        return len(latest) > _IDLE_LIMITS and len(set(latest)) == 1 and self.steps_done is not None

    def _mind_deadline(self) -> None:
        """Warn once when the promise is lost, or when the job is too slow for its deadline."""
        grant = self._watcher.grant
        if not (grant and grant.HasField("deadline")):
            return
        self._deadline, rate = grant.deadline, grant.steps_per_second
        left_s = (grant.steps - self._steps_to_report(grant)) / rate if rate else 0.0
        late_s = time.time() + left_s - grant.deadline
        if grant.promised:
            if self._has_warned:
                log.info("its deadline is promised now")
            self._was_promised, self._has_warned = True, False
        elif not self._has_warned and (self._was_promised or late_s > 0):
            self._has_warned = True
            state = "no longer promised" if self._was_promised else "at risk"
            pace = f": at {rate:.3g} steps a second it would end {_span(late_s)} late"
            log.warning("its deadline is %s%s", state, pace if rate and late_s > 0 else "")

    def _steps_to_report(self, grant: Grant) -> float:
        """Never all of them: that would free the GPUs while the last checkpoint is written."""
        if self.steps_done is None:
            return self._now(grant).steps_done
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


def _span(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))
