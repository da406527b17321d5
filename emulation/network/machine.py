"""What the lab needs of the machine. `hocket doctor` reads this with no library installed."""

import os
import shutil
import sys
from pathlib import Path

from hocket.emulation.errors import LabError

FRR_PROGRAMS = Path("/usr/lib/frr")
PACKAGE_OF_PROGRAM = {
    "ovs-vswitchd": "openvswitch-switch",
    "ovsdb-server": "openvswitch-switch",
    "mnexec": "mininet",
    "ifconfig": "net-tools",
    "ethtool": "ethtool",
    "nft": "nftables",
    "tc": "iproute2",
    "sysctl": "procps",
    "unshare": "util-linux",
}


def check_machine() -> None:
    if sys.platform != "linux":
        raise LabError("the lab needs Linux; `hocket simulate` runs anywhere")
    if os.geteuid() != 0:
        raise LabError(
            "the lab needs root, to make network namespaces: run this with sudo. "
            "`hocket simulate` needs no root."
        )
    if absent := [program for program in PACKAGE_OF_PROGRAM if not shutil.which(program)]:
        packages = " ".join(sorted({PACKAGE_OF_PROGRAM[program] for program in absent}))
        raise LabError(
            f"the lab needs {', '.join(absent)} on the PATH. "
            f"Run `make setup`, or: apt-get install {packages}"
        )


def check_frr() -> None:
    if not all((FRR_PROGRAMS / daemon).exists() for daemon in ("zebra", "bgpd")):
        raise LabError(
            f"the lab's routers need FRR, and its zebra and bgpd are not in {FRR_PROGRAMS}. "
            "Run `make setup`, or: apt-get install frr"
        )
