"""Virtual machines with Soft-RoCE, which stand in for hosts of the lab.

They bring a kernel that has RDMA, from `scripts/build-guest-image`, and see this machine's files
read-only. QEMU emulates their processors, so they show what happens, but not how fast.
"""

import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from subprocess import PIPE

from hocket.emulation.errors import LabError
from hocket.emulation.network.emulated import Network
from hocket.emulation.network.sandbox import Command
from hocket.emulation.network.shaping import MTU_BYTES
from hocket.emulation.waiting import wait_for

CONTROLLER = "192.168.255.1:6650"
"""Guests reach the controller here, by a second NIC that leads nowhere else."""
IPV4_GID_INDEX = 1

_MANAGEMENT_NETWORK = "192.168.255.0/24"
_MANAGEMENT_ADDRESS = "192.168.255.15/24"
_MEMORY_MB = 512
_WAIT_S = 180
# All but the first two only shorten the boot.
_KERNEL_OPTIONS = "console=ttyS0 panic=-1 quiet mitigations=off cryptomgr.notests init_on_alloc=0"


@dataclass(frozen=True)
class GuestProcess:
    """A command in a guest, which leaves its output and then its exit code in `folder`."""

    folder: Path

    def output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")

    def poll(self) -> int | None:
        code = (self.folder / "code").read_text()
        return int(code) if code else None

    def wait(self) -> str:
        """The output, once the command has ended well."""
        wait_for(lambda: self.poll() is not None, "a command in a guest", _WAIT_S)
        if self.poll():
            raise LabError(f"a command in a guest exited with {self.poll()}:\n{self.output()}")
        return self.output()


class Guest:
    """Takes over a one-port host's address and cable. It boots while others are being made.

    `controller` is the `unix:` address of the lab's daemon. The guest ends with the lab.
    """

    def __init__(self, network: Network, host: str, image: Path, controller: str) -> None:
        self.address = network.fabric.hosts[host].address
        self._sandbox = network.sandbox
        self._name = f"guest-{network.names[host]}"
        self._folder = network.folder / self._name
        self._folder.mkdir()
        self._numbers = count()
        (channel,) = network.fabric.outgoing[host]
        cable = network.interface(host, network.fabric.channels[channel].src_port)
        network.run(["ip", "-batch", "-"], host, stdin=_bridge_to_tap(cable))
        qemu = self._qemu_command(image, controller.removeprefix("unix:"))
        self._qemu = network.spawn(qemu, host, stdin=PIPE, log=self._name)

    def _qemu_command(self, image: Path, controller_path: str) -> Command:
        mac = (b"\x06\x00" + IPv4Address(self.address).packed).hex(":")
        forward = f"tcp:{CONTROLLER}-cmd:socat - UNIX-CONNECT:{controller_path}"
        files = "local,security_model=none,multidevs=remap"
        return [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", _MEMORY_MB),
            *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-kernel", image / "kernel", "-initrd", image / "initrd"),
            *("-append", f"{_KERNEL_OPTIONS} shared={self._folder}"),
            *("-virtfs", f"{files},mount_tag=root,path=/,readonly=on"),
            *("-virtfs", f"{files},mount_tag=shared,path={self._folder}"),
            *("-netdev", "tap,id=fabric,ifname=guest,script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=fabric,romfile=,mac={mac}"),
            *("-netdev", f"user,id=admin,restrict=on,net={_MANAGEMENT_NETWORK},guestfwd={forward}"),
            *("-device", "virtio-net-pci,netdev=admin,romfile="),
        ]

    def await_ready(self) -> None:
        """Wait for the boot, and give the guest its addresses and its RDMA device, `rxe0`."""
        wait_for(self._has_booted, f"{self._name} to boot", _WAIT_S)
        script = f"""
            ip link set lo up
            ip link set eth0 mtu {MTU_BYTES} up
            ip address add {self.address}/8 dev eth0
            ip link set eth1 up
            ip address add {_MANAGEMENT_ADDRESS} dev eth1
            rdma link add rxe0 type rxe netdev eth0
        """
        self.spawn(["sh", "-ec", script]).wait()

    def _has_booted(self) -> bool:
        if self._qemu.poll() is not None:
            raise self._sandbox.failure(f"{self._name} stopped", self._name)
        return (self._folder / "booted").exists()

    def spawn(self, command: Command, env: Mapping[str, str] | None = None) -> GuestProcess:
        """Start `command`, with this installation's `python` and `hocket` on its path."""
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        variables = {"PATH": path, "PYTHONPATH": os.getenv("PYTHONPATH", ""), "TMPDIR": "/run"}
        settings = (f"{name}={text}" for name, text in (variables | dict(env or {})).items())
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        (folder / "output").touch()
        (folder / "code").touch()
        line = shlex.join(["/usr/bin/env", *settings, *map(str, command)])
        (folder / "script").write_text(f"{line} > output 2>&1\necho $? > code\n")
        # The guest's console is a shell, whose lines are too short for the command itself.
        print(f"(cd {folder} && . ./script) &", file=self._qemu.stdin, flush=True)
        return GuestProcess(folder)


def _bridge_to_tap(cable: str) -> str:
    return f"""\
        address flush dev {cable}
        tuntap add guest mode tap
        link add patch type bridge
        link set {cable} master patch
        link set guest master patch mtu {MTU_BYTES} up
        link set patch up
    """.rstrip(" ")
