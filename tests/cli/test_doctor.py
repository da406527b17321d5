import json
import os
import subprocess
import sys
from importlib import metadata

import pytest

from hocket.agent import nics
from hocket.agent.shim import library
from hocket.cli import doctor
from support.commands import hocket, hocket_json


def lacking(part):
    return {check["name"]: check for check in part["checks"] if check["remedy"]}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def examine(capsys):
    def examine(part):
        code = doctor.main([part, "--json"])
        return code, json.loads(capsys.readouterr().out)[part]

    return examine


@pytest.mark.lab
@pytest.mark.shim
def test_a_machine_that_runs_the_lab_is_ready_for_everything():
    report = hocket_json("doctor")
    assert {part: report[part]["ready"] for part in report} == dict.fromkeys(
        ("agent", "steering", "controller", "lab"), True
    )
    assert "HTB queues" in [check["name"] for check in report["lab"]["checks"]]


def test_absent_programs_come_with_their_packages_and_fail_only_their_parts(tmp_path):
    bare = os.environ | {"PATH": str(tmp_path)}
    result = hocket("doctor", env=bare)
    assert result.returncode == 1
    for line in ("controller: ready", "lab: not ready", "LACKS  programs: no ovs-vswitchd"):
        assert line in result.stdout
    assert "apt-get install ethtool iproute2 mininet" in result.stdout
    assert "no C compiler named cc\n         apt-get install gcc" in result.stdout
    assert hocket("doctor", "controller", env=bare).returncode == 0


def test_absent_and_old_packages_are_named_with_their_extra(examine, monkeypatch):
    installed = metadata.version

    def version(package):
        if package in ("os-ken", "torch"):
            raise metadata.PackageNotFoundError(package)
        return "1.9.3rc1" if package == "numpy" else installed(package)

    monkeypatch.setattr(metadata, "version", version)
    code, controller = examine("controller")
    check = lacking(controller)["Python packages"]
    assert code == 1
    assert check["found"] == "numpy 1.9.3rc1 is older than 1.26, no os-ken"
    assert check["remedy"].endswith("pip install '.[controller]'")
    code, agent = examine("agent")
    assert (code, list(lacking(agent))) == (0, ["PyTorch"])


@pytest.mark.shim
def test_a_shim_without_verbs_fails_only_a_server_with_rdma(examine, monkeypatch, tmp_path):
    monkeypatch.setattr(library, "VERBS_HEADER", tmp_path / "absent.h")
    monkeypatch.setattr(nics, "RDMA_DEVICES", tmp_path / "devices")
    assert examine("steering")[0] == 0
    (tmp_path / "devices" / "mlx5_0").mkdir(parents=True)
    code, steering = examine("steering")
    assert code == 1
    assert "libibverbs-dev" in lacking(steering)["queue pairs"]["remedy"]


def test_a_user_is_told_of_root_and_of_a_cache_that_cannot_be_written(examine, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "sudo" in lacking(examine("lab")[1])["root"]["remedy"]
    monkeypatch.setattr(os, "access", lambda _, mode: mode == os.F_OK)
    check = lacking(examine("controller")[1])["a cache for compiled code"]
    assert "NUMBA_CACHE_DIR" in check["remedy"]


@pytest.mark.lab
def test_a_container_that_refuses_namespaces_is_named(examine, monkeypatch, tmp_path):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho 'Operation not permitted' >&2\nexit 1\n")
    (tmp_path / "unshare").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    code, lab = examine("lab")
    assert (code, list(lacking(lab))) == (1, ["namespaces"])
    assert lacking(lab)["namespaces"]["found"] == "Operation not permitted"


def test_it_runs_where_no_library_can_be_imported():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(('typer', 'rich', 'grpc', 'numpy', 'yaml')));"
        "from hocket.cli.main import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, "doctor"], capture_output=True, text=True
    )
    assert result.stdout.startswith("agent: ready"), result.stderr
