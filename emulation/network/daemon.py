"""The real controller, as its own process in the lab."""

import json
import sys
from contextlib import AbstractContextManager, suppress
from typing import Any

import grpc
from google.protobuf.message import Message

from hocket.controller.api.client import connect
from hocket.controller.api.messages import submit_request
from hocket.emulation.errors import LabError
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS, Network
from hocket.emulation.network.routed import ICMP_REPLIES_PER_S
from hocket.emulation.network.sandbox import Process
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import (
    AwaitInstalledRequest,
    EchoCoverage,
    FinishJobRequest,
    GetJobRequest,
    GetStateRequest,
    Incident,
    JobState,
    Observation,
    State,
)
from hocket.proto.v1.controller_pb2_grpc import ControllerStub
from hocket.proto.v1.planner_pb2 import Grant, ScheduleJobRequest
from hocket.topology.document import fabric_to_document
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_START_TIMEOUT_S = 120
_INSTALL_WAIT_S = 60
_COVERAGE_WAIT_S = 30
HOST_WAYS = ("observe", "hosts")
"""The ways of forwarding that install nothing in switches, so that there is no rule to wait for."""

_NOBODY = "127.0.0.1:1"


class Daemon:
    """Runs `hocket serve` with `flags`. Its store outlives `kill`, so a second `start` resumes.

    It listens on a unix socket, which is in reach of every host and of the lab's owner.
    """

    def __init__(
        self,
        network: Network,
        *flags: object,
        name: str = "daemon",
        openflow: str = OPENFLOW_ADDRESS,
        fabric: Fabric | None = None,
    ) -> None:
        self.flags = flags
        self.address = f"unix:{network.folder / name}.sock"
        self.fabric_path = network.folder / f"{name}-fabric.json"
        self.store_path = network.folder / f"{name}.db"
        self.log_path = network.sandbox.log_path(name)
        self.fabric_path.write_text(json.dumps(fabric_to_document(fabric or network.fabric)))
        self._network, self._name, self._openflow = network, name, openflow
        self.process: Process | None = None

    def __enter__(self) -> "Daemon":
        self.start_and_connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start_and_connect(self) -> None:
        """Start, and point every switch here once the daemon listens.

        Open vSwitch dials a new address at once, but one that has failed only every 8 s.
        """
        self._network.set_controllers([_NOBODY])
        self.start(wait=False)
        wait_for(lambda: self._is_installed(0) is not None, "the controller", _START_TIMEOUT_S)
        self._network.set_controllers([self._openflow])
        self.await_installed()

    def start(self, wait: bool = True) -> None:
        """Start the daemon, and leave the switches to find it by themselves."""
        command = [sys.executable, "-m", "hocket.cli", "serve", self.fabric_path]
        command += ["--listen", self.address, "--openflow", self._openflow]
        command += ["--store", self.store_path, "--http", "off"]
        command += ["--history", f"{self.store_path}.history", *self._network.controller_flags]
        command += ["--probe-replies-per-host", ICMP_REPLIES_PER_S]
        # What a killed daemon leaves in its temporary folder then goes with the lab.
        env = {"TMPDIR": str(self._network.folder)}
        self.process = self._network.spawn([*command, *self.flags], log=self._name, env=env)
        if wait:
            self.await_installed()

    def kill(self) -> None:
        """End the daemon as a crash would, with no chance to tidy up."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def forget(self) -> None:
        """Empty the store of a daemon that is not running."""
        for stored in self.store_path.parent.glob(f"{self.store_path.name}*"):
            stored.unlink()

    def client(self) -> AbstractContextManager[ControllerStub]:
        return connect(self.address)

    def submit(self, job: Job) -> None:
        """Submit a job with its phases, if it has any, and wait until its paths are installed.

        Where no rules are installed, it waits until they are planned. A job may be submitted again.
        """
        request = submit_request(job)
        request.wait_seconds = _INSTALL_WAIT_S
        self._call("SubmitJob", request)

    def schedule(self, request: ScheduleJobRequest) -> Grant:
        """Hand a job to the planner, and give its first grant."""
        grant: Grant = self._call("ScheduleJob", request).grant
        return grant

    def finish(self, job: str) -> None:
        self._call("FinishJob", FinishJobRequest(job=job))

    def job(self, name: str) -> JobState:
        state: JobState = self._call("GetJob", GetJobRequest(job=name))
        return state

    def state(self) -> State:
        """Everything that the controller reports, with the jobs' paths."""
        state: State = self._call("GetState", GetStateRequest(with_paths=True))
        return state

    def incidents(self) -> list[Incident]:
        """All that the controller has raised since it started, the oldest first."""
        state: State = self._call("GetState", GetStateRequest(with_ended_incidents=True))
        raised = (*state.ended_incidents, *state.incidents)
        return sorted(raised, key=lambda incident: incident.began_unix_seconds)

    def await_echoes(self, timeout_s: float = _COVERAGE_WAIT_S) -> EchoCoverage:
        """Wait until the nodes' echoes cross every link, or the time is up. Says how many do."""

        def coverage() -> EchoCoverage:
            state: State = self._call("GetState", GetStateRequest())
            return state.echoes

        def is_whole() -> bool:
            now = coverage()
            return now.nics == len(self._network.fabric.hosts) and now.links_covered == now.links

        with suppress(LabError):
            wait_for(is_whole, "the echoes", timeout_s)
        return coverage()

    def observation(self) -> Observation | None:
        """What the controller makes of the paths in use, under the ways that probe them."""
        if self._installs_rules:
            return None

        def assessed() -> Observation | None:
            seen = self.state().observation
            return None if seen.assessing else seen

        return wait_for(assessed, "the controller to assess the paths", _START_TIMEOUT_S)

    @property
    def _installs_rules(self) -> bool:
        return not any(flag in HOST_WAYS for flag in self.flags)

    def _call(self, method: str, request: Message) -> Any:
        try:
            with self.client() as controller:
                return getattr(controller, method)(request, timeout=_START_TIMEOUT_S)
        except grpc.RpcError as error:
            self.check_alive()
            raise LabError(f"the controller refused {method}: {error.details()}") from None

    def check_alive(self) -> None:
        if not self.process or self.process.poll() is not None:
            raise self.failure("the controller stopped")

    def failure(self, what: str) -> LabError:
        """An error that quotes the end of the daemon's log."""
        return self._network.sandbox.failure(what, self._name)

    def await_installed(self) -> None:
        """Wait until every switch is connected and has confirmed its rules."""
        wait_for(lambda: self._is_installed(1), "the rules to be installed", _START_TIMEOUT_S)

    def await_switches(self) -> None:
        """Wait for every switch that is programmed, also those that no job needs yet."""

        def are_in_sync() -> bool:
            state: State = self._call("GetState", GetStateRequest())
            return all(switch.in_sync for switch in state.switches)

        wait_for(are_in_sync, "the switches to connect", _START_TIMEOUT_S)

    def _is_installed(self, wait_s: float) -> bool | None:
        """Whether all rules are confirmed, or None while the daemon does not answer."""
        self.check_alive()
        try:
            with self.client() as controller:
                request = AwaitInstalledRequest(wait_seconds=wait_s * self._installs_rules)
                receipt = controller.AwaitInstalled(request, timeout=10)
                return receipt.installed or not self._installs_rules
        except grpc.RpcError:
            return None
