"""A private Open vSwitch, on the userspace datapath."""

import ctypes
import os
import socket
from contextlib import suppress
from pathlib import Path

from hocket.emulation.network.sandbox import Process, Sandbox
from hocket.emulation.waiting import wait_for

_SYS_PIDFD_GETFD = 438
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_BUFFER_BYTES = 64 << 20
_NICENESS = "-15"
# Each poll of a port allocates and frees a batch of packet buffers. Left to itself, glibc gives
# that memory back to the kernel each time, which takes half of the daemon's time.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_TOP_PAD_": str(16 << 20)}


class OpenVSwitch:
    """One database and one switch daemon, which forwards for all of the lab's bridges."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        database = sandbox.folder / "conf.db"
        self._socket = sandbox.folder / "db.sock"
        sandbox.run(["ovsdb-tool", "create", database])
        sandbox.spawn(["ovsdb-server", database, f"--remote=punix:{self._socket}"], log="ovsdb")
        wait_for(self._socket.exists, "ovsdb-server to start")
        self.vsctl("--retry", "--no-wait", "init")
        self._daemon = self._start()

    def _start(self) -> Process:
        command = ["ovs-vswitchd", f"unix:{self._socket}", "--disable-system", "--pidfile"]
        # Every packet waits for this one process, so it goes ahead of the jobs.
        command = ["nice", "-n", _NICENESS, *command]
        daemon = self._sandbox.spawn(command, env=_KEEP_HEAP, log="vswitchd")
        # Where the kernel shares time among sessions first, the daemon's session needs it too.
        with suppress(OSError):
            Path(f"/proc/{daemon.pid}/autogroup").write_text(_NICENESS)
        return daemon

    def vsctl(self, *arguments: object) -> str:
        return self._sandbox.run(["ovs-vsctl", "--timeout=50", *arguments]).stdout

    def waited_s(self) -> float:
        """How long the thread that forwards every packet has been ready but without a processor.

        Its running time is no sign of overload, since it polls for as long as any packets flow.
        """
        return int(Path(f"/proc/{self._daemon.pid}/schedstat").read_text().split()[1]) / 1e9

    def restart(self) -> None:
        self._daemon.kill()
        self._daemon.wait()
        self._daemon = self._start()
        # A change returns once the daemon has applied the whole configuration.
        self.vsctl("set", "Open_vSwitch", ".", f"external_ids:daemon={self._daemon.pid}")

    def widen_buffers(self) -> None:
        """Keep the queue of a congested link from holding up the others.

        All ports send through one socket, made with the first packet, whose buffer is charged for
        every queued packet. The daemon has no setting for its size, and the sysctl is global.
        """
        libc = ctypes.CDLL(None, use_errno=True)
        daemon = os.pidfd_open(self._daemon.pid)
        try:
            for entry in Path(f"/proc/{self._daemon.pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    if str(entry.readlink()).startswith("socket:"):
                        _widen(libc.syscall(_SYS_PIDFD_GETFD, daemon, int(entry.name), 0))
        finally:
            os.close(daemon)


def _widen(descriptor: int) -> None:
    # Where the kernel refuses, calibration finds out what the lab can still carry.
    if descriptor >= 0:
        with socket.socket(fileno=descriptor) as shared:
            if shared.family == socket.AF_PACKET:
                shared.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _BUFFER_BYTES)
                shared.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
