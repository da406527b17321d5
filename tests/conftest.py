import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from hocket.agent.shim.library import VERBS_HEADER
from support.chromium import find_chromium
from support.gpus import count_gpus

GUEST_IMAGE = Path(__file__).parents[1] / "build" / "guest-image"
KUBERNETES = GUEST_IMAGE.with_name("kubernetes")
PROMETHEUS = "prometheus", "prometheus-alertmanager", "prometheus-node-exporter"
PROGRAMS = {
    "frr": (["/usr/lib/frr/bgpd"], "frr"),
    "gobgp": (["gobgpd"], "gobgpd"),
    "etcd": (["etcd"], "etcd-server"),
    "prometheus": (PROMETHEUS, " ".join(PROMETHEUS)),
}
"""For each marker, the programs that its tests run and the packages that have them."""
MODULES = {"torch": ["torch"], "frameworks": ["accelerate", "deepspeed", "transformers"]}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require-parts",
        action="store_true",
        help="fail, in place of skipping, where a part such as root, etcd or PyTorch is absent",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Where tests run in parallel, one worker gets all the labs, so that there is one at a time."""
    for item in items:
        if item.get_closest_marker("lab"):
            item.add_marker(pytest.mark.xdist_group("lab"))


def absent_part(item):
    if item.get_closest_marker("lab"):
        if os.geteuid() != 0:
            return "the lab needs root"
        if not shutil.which("ovs-vswitchd"):
            return "the lab needs Open vSwitch; run `make setup`"
    for marker, (programs, package) in PROGRAMS.items():
        if item.get_closest_marker(marker) and not all(map(shutil.which, programs)):
            return f"needs {programs[0]}; run `scripts/install-system-packages {package}`"
    modules = (name for marker in item.iter_markers() for name in MODULES.get(marker.name, ()))
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        return f"needs {', '.join(missing)}, as .ci/run installs them"
    if item.get_closest_marker("browser") and not find_chromium():
        return "needs Chromium on the PATH: apt-get install chromium"
    if item.get_closest_marker("shim"):
        if os.geteuid() != 0:
            return "the shim's tests need root, for a network namespace"
        if not (shutil.which("cc") and VERBS_HEADER.exists()):
            return "needs a C compiler and the verbs header; run `make shim-tools`"
    if item.get_closest_marker("slurm") and (os.geteuid() or not shutil.which("slurmd")):
        return "needs root and Slurm; run `make slurm`"
    if item.get_closest_marker("roce") and not (GUEST_IMAGE / "initrd").exists():
        return "needs the Soft-RoCE guests' image and programs; run `make guests`"
    return absent_part_of_kubernetes(item)


def absent_part_of_kubernetes(item):
    if item.get_closest_marker("helm") and not (KUBERNETES / "programs/bin/helm").exists():
        return "needs Helm; run `make kubernetes`"
    if item.get_closest_marker("kubernetes"):
        if os.geteuid() != 0 or not Path("/sys/fs/cgroup/cpuacct").exists():
            return "the tests' kubelet needs root and cgroup v1"
        if subprocess.call(["make", "--question", "kubernetes"], cwd=item.config.rootpath):
            return "needs Kubernetes, and an image of this source; run `make kubernetes`"
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not count_gpus():
        pytest.skip("needs an NVIDIA GPU, and PyTorch with NCCL")
    if reason := absent_part(item):
        (pytest.fail if item.config.getoption("--require-parts") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared(pytestconfig):
    """The folder that holds the independent referee and the public data."""
    folder = Path(os.environ.get("HOCKET_SHARED", pytestconfig.rootpath.parent / "shared"))
    if not folder.is_dir():
        pytest.skip(f"no referee or public data at {folder}; set HOCKET_SHARED")
    return folder


@pytest.fixture
def guest_image():
    return GUEST_IMAGE
