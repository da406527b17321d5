import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from hocket.emulation.network.emulated import open_network
from hocket.emulation.waiting import wait_for
from support.commands import HOCKET
from support.lab import EXAMPLES, leaf_spine

pytestmark = pytest.mark.lab


def descendants(pid):
    found = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                found += [child, *descendants(child)]
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture(scope="module")
def decoy():
    """Another lab, whose bridges and processes have the same names."""
    with open_network(leaf_spine(spines=1)) as network:
        yield network


def until_building(lab):
    while len(descendants(lab.pid)) < 7:
        assert lab.poll() is None
        time.sleep(0.005)


def until_running(lab):
    assert any("run 1 of" in line for line in lab.stderr)
    time.sleep(1)


@pytest.mark.parametrize(
    ("moment", "ending", "status"),
    [
        (until_building, signal.SIGKILL, -signal.SIGKILL),
        pytest.param(until_running, signal.SIGKILL, -signal.SIGKILL, marks=pytest.mark.slow),
        (until_running, signal.SIGINT, 130),
    ],
)
def test_an_ended_lab_leaves_nothing_and_harms_nothing(
    decoy, moment, ending, status, tmp_path_factory
):
    temporary = tmp_path_factory.mktemp("lab")
    interfaces = socket.if_nameindex()
    bystander = decoy.spawn(["sleep", 600], "h0")
    # Tests started in the background inherit an ignored Ctrl-C.
    command = ["env", "--default-signal=INT", *HOCKET, "emulate", EXAMPLES / "pacing.yaml"]
    command += ["--policy", "ecmp"]
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as lab:
        try:
            moment(lab)
            processes = descendants(lab.pid)
            assert list(temporary.iterdir())
            lab.send_signal(ending)
            assert lab.wait(30) == status
        finally:
            lab.kill()
        assert "Traceback" not in lab.stderr.read()

    wait_for(lambda: not any(map(is_alive, processes)), "the lab's processes to end")
    assert not list(temporary.iterdir())
    assert socket.if_nameindex() == interfaces
    assert bystander.poll() is None
    assert decoy.ovs.vsctl("list-br").split() == ["l0", "l1", "s0"]
