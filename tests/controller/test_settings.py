import socket

import pytest

from hocket.controller.api.client import connect
from hocket.controller.configuration import configure
from hocket.controller.settings import Settings, split_address
from hocket.emulation.addressing import with_routed_addresses
from hocket.formats.errors import InputError
from hocket.proto.v1.controller_pb2 import GetStateRequest
from support.certificates import issue
from support.commands import hocket
from support.daemons import LocalDaemon, free_address, refused
from support.fabrics import AWKWARD, generated

TOKEN = "the-operators-own-token"


@pytest.fixture
def config(tmp_path):
    (tmp_path / "fabric.yaml").write_text("{kind: fat-tree, k: 4}")
    (tmp_path / "hocket.yaml").write_text("fabric: fabric.yaml\nmax-paths: 2\nstore: state/db\n")
    return tmp_path / "hocket.yaml"


def test_flags_override_the_file_whose_paths_start_from_its_folder(config):
    settings = configure(config, {"pace": True, "max_paths": None, "expire_after": "2min"}).settings
    assert (settings.max_paths, settings.pace, settings.expire_after) == (2, True, 120)
    assert settings.store == str(config.parent / "state/db")
    assert configure(config, {"max_paths": 4}).routing.max_paths == 4


@pytest.mark.parametrize("flag", ["listen", "openflow"])
@pytest.mark.parametrize("address", ["0.0.0.0:7000", "[::]:7000", "192.0.2.1:7000", "node:7000"])
def test_any_address_but_loopback_needs_tls_or_an_explicit_flag(config, flag, address):
    with pytest.raises(InputError, match=f"--{flag} .* is not loopback"):
        configure(config, {flag: address})
    assert getattr(configure(config, {flag: address, "insecure": True}).settings, flag) == address


def test_a_check_is_offline_and_names_what_is_wrong(config):
    assert "16 hosts" in hocket("serve", "--config", config, "--check").stdout
    assert not (config.parent / "state").exists()
    config.write_text("fabric: fabric.yaml\npolcy: ecmp\n")
    result = hocket("serve", "--config", config, "--check")
    assert result.returncode == 2
    assert "hocket.yaml, line 2: polcy: unknown key; did you mean 'policy'?" in result.stderr


def test_a_check_refuses_a_way_of_forwarding_that_the_fabric_cannot_take(config):
    result = hocket("serve", "--config", config, "--check", "--forwarding", "hybrid")
    assert (result.returncode, "is for switches that route" in result.stderr) == (2, True)


def test_every_setting_is_a_flag_with_its_own_help_and_default(config):
    shown = " ".join(hocket("serve", "--help").stdout.split())
    for name in Settings.model_fields.keys() - {"version", "fabric"}:
        assert f"--{name.replace('_', '-')} " in shown
    assert "are deleted when they are this old. [default: 14d]" in shown
    wrong = hocket("serve", "--config", config, "--check", "--store-lease", "soon")
    assert (wrong.returncode, wrong.stderr.startswith("hocket: --store-lease: ")) == (2, True)


def test_a_routed_fabric_is_only_observed_unless_told_otherwise(tmp_path, config):
    routed = with_routed_addresses(generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1))
    with LocalDaemon(tmp_path, routed) as daemon:
        assert daemon.state().forwarding == "observe"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(split_address(daemon.openflow))
    assert configure(None, daemon.flags | {"forwarding": "hybrid"}).settings.programs_switches
    assert configure(config, {}).settings.forwarding == "openflow"


def test_a_weak_token_is_refused_without_being_shown(config, monkeypatch):
    monkeypatch.setenv("HOCKET_TOKEN", "hunter2")
    with pytest.raises(InputError, match="at least 16") as error:
        configure(config, {})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("flag", ["--listen", "--openflow", "--http"])
def test_a_port_in_use_is_named(config, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = {each: free_address() for each in ("--listen", "--openflow", "--http")}
        flags[flag] = address
        result = hocket("serve", "--config", config, *(word for f in flags.items() for word in f))
    assert result.returncode == 2
    assert f"hocket: {flag} {address}" in result.stderr


def test_grpc_over_tls(tmp_path, monkeypatch):
    authority, _ = issue(tmp_path, "authority")
    cert, key = issue(tmp_path, "daemon", "authority")
    monkeypatch.setenv("HOCKET_TOKEN", TOKEN)
    with LocalDaemon(tmp_path, AWKWARD["ring"], tls_cert=cert, tls_key=key) as daemon:
        with connect(daemon.address, TOKEN, authority) as stub:
            assert len(stub.GetState(GetStateRequest()).switches) == 5
        with refused("UNAVAILABLE"):
            daemon.call("GetState", GetStateRequest(), TOKEN)
