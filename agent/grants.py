"""Following a job's grant of GPUs, from its launcher or its training script."""

import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Condition, Thread
from typing import Any

import grpc

from hocket.agent.settings import read_settings
from hocket.proto.leader import LeaderChannel, Replica
from hocket.proto.v1.batch_pb2 import NameAttemptRequest
from hocket.proto.v1.batch_pb2_grpc import BatchSchedulerStub
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from hocket.proto.v1.controller_pb2_grpc import ControllerStub
from hocket.proto.v1.planner_pb2 import Grant, GrantRequest, ProgressReport
from hocket.proto.v1.planner_pb2_grpc import PlannerStub

REPORT_EVERY_S = 1.0
_CALL_S = 10.0
_RETRY_S = 0.5
_STREAM_S = 10.0
"""A stream is opened anew this often, which finds out a leader that answers only pings."""
_JOB_IS_GONE = grpc.StatusCode.NOT_FOUND, grpc.StatusCode.PERMISSION_DENIED
"""A job's token ends with the job, so the second says the same as the first."""

log = logging.getLogger("hocket.agent")


class GrantWatcher:
    """Settings that are not given come from HOCKET_JOB, HOCKET_CONTROLLER and HOCKET_TOKEN.

    It follows one generation of the grant: the one that `wait_for_hosts` last returned, else
    HOCKET_GENERATION, else the first that it sees. While the controller is away, nothing changes.
    """

    def __init__(
        self, job: str | None = None, controller: str | None = None, token: str | None = None
    ) -> None:
        self.grant: Grant | None = None
        """The latest grant, or None until the controller has answered."""
        self._settings = settings = read_settings(
            os.environ, job=job, controller=controller, token=token
        )
        self._leader = LeaderChannel(settings.controllers, settings.token, settings.ca_certificates)
        self._generation = int(os.environ.get("HOCKET_GENERATION") or 0)
        self._given_up = 0
        # A launched job that reported its last step would end, and be killed while it saves.
        self._most_reported = float(os.environ.get("HOCKET_STEPS") or math.inf) - 1
        self._changed = Condition()
        self._closed = False
        self._stub: PlannerStub | None = None
        self._failures_logged: set[grpc.StatusCode] = set()
        self._report: Any = None
        self._reported_at = -math.inf
        self._thread = Thread(target=self._run, name="hocket-grant", daemon=True)
        self._thread.start()

    def __enter__(self) -> "GrantWatcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def should_checkpoint(self) -> bool:
        """Whether the job must save and stop. It costs no call, so ask at every step."""
        grant = self.grant
        if grant is None:
            return False
        return grant.state != Grant.STATE_RUNNING or grant.generation != self._generation

    def wait_for_hosts(self, timeout_s: float | None = None) -> Grant | None:
        """The next grant to run on. None once the job has ended, or when the time is up."""

        def runnable() -> Grant | None:
            grant = self.grant
            fresh = (
                grant and grant.state == Grant.STATE_RUNNING and grant.generation > self._given_up
            )
            return grant if fresh else None

        self._wait(lambda: bool(runnable()) or self._has_ended(), timeout_s)
        if grant := runnable():
            self._generation = grant.generation
        return grant

    def report(self, steps_done: float) -> None:
        """Report the job's progress. This never waits, and sends at most once a second."""
        if (stub := self._stub) and time.monotonic() - self._reported_at >= REPORT_EVERY_S:
            self._reported_at = time.monotonic()
            report = self._message(min(steps_done, self._most_reported), released=False)
            with suppress(ValueError):  # The channel has just been closed.
                self._report = stub.ReportProgress.future(report, _CALL_S, self._leader.metadata)

    def release(self, steps_done: float) -> bool:
        """Say that the job has saved and stopped, or is done. Returns whether that was heard."""
        self._given_up = self._generation
        give_up_at = time.monotonic() + _CALL_S
        while not self._has_ended() and (left_s := give_up_at - time.monotonic()) > 0:
            try:
                report = self._message(steps_done, released=True)
                PlannerStub(self._leader).ReportProgress(report, left_s)
            except grpc.RpcError:
                self._wait(self._has_ended, _RETRY_S)
            except ValueError:  # The watcher has been closed.
                break
            else:
                return True
        return self._has_ended()

    def ask(self) -> Grant | None:
        """The controller's word on the grant now, or None if it cannot be had."""
        with suppress(grpc.RpcError):
            request = GrantRequest(job=self._settings.job)
            grant: Grant = PlannerStub(self._leader).GetGrant(request, _CALL_S)
            return grant
        return None

    def name_scheduler_job(self, scheduler_job: str) -> None:
        """Say which of the batch scheduler's jobs runs the grant, or that none is known to."""
        with suppress(grpc.RpcError, ValueError):  # The watcher may have been closed.
            request = NameAttemptRequest(job=self._settings.job, scheduler_job=scheduler_job)
            BatchSchedulerStub(self._leader).NameAttempt(request, _CALL_S)

    def finish(self) -> bool:
        """End the job, unless it has ended and its name is free. Returns whether it is gone."""
        try:
            if not self._has_ended():
                request = FinishJobRequest(job=self._settings.job)
                ControllerStub(self._leader).FinishJob(request, _CALL_S)
        except grpc.RpcError as error:
            return error.code() in _JOB_IS_GONE
        return True

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._leader.close()
        self._thread.join()

    def _message(self, steps_done: float, released: bool) -> ProgressReport:
        job = self._settings.job
        return ProgressReport(
            job=job, generation=self._generation, steps_done=steps_done, released=released
        )

    def _has_ended(self) -> bool:
        return bool(self.grant and self.grant.state == Grant.STATE_ENDED)

    def _wait(self, until: Callable[[], bool], timeout_s: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or until(), timeout_s)

    def _see(self, grant: Grant) -> None:
        with self._changed:
            self._generation = self._generation or grant.generation
            self.grant = grant
            self._changed.notify_all()

    def _run(self) -> None:
        with suppress(ValueError):  # The watcher has been closed.
            self._leader.follow(self._watch, self._pause)

    def _pause(self, seconds: float) -> bool:
        self._wait(self._has_ended, seconds)
        return not (self._closed or self._has_ended())

    def _watch(self, replica: Replica) -> bool:
        """Watch at one replica until it fails or the job ends. Returns whether it answered."""
        stub, request = PlannerStub(replica.channel), GrantRequest(job=self._settings.job)
        answered = False
        while not self._has_ended():
            heard = False
            try:
                for grant in stub.WatchGrant(request, _STREAM_S, self._leader.metadata):
                    self._stub, heard, answered = stub, True, True
                    self._see(grant)
                break
            except grpc.RpcError as error:
                if not (heard and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED):
                    self._note_failure(replica.address, error)
                    break
        self._stub = None
        return answered or self._has_ended()

    def _note_failure(self, address: str, error: grpc.RpcError) -> None:
        if error.code() not in self._failures_logged and not self._closed:
            log.warning("hocket: no grant from %s: %s", address, error.details())
        self._failures_logged.add(error.code())
        if (self.grant or self._generation) and error.code() in _JOB_IS_GONE:
            self._see(Grant(job=self._settings.job, state=Grant.STATE_ENDED))
