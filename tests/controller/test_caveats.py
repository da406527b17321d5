"""What `hocket serve --check` says beforehand."""

import json
from dataclasses import replace

import pytest

from hocket.controller.caveats import caveats
from hocket.controller.configuration import configure
from hocket.emulation.addressing import with_routed_addresses
from hocket.topology.document import fabric_to_document
from support.commands import hocket
from support.lab import leaf_spine

TWO_CABLES = leaf_spine(parallel_links=2)


@pytest.fixture
def file_of(tmp_path):
    def write(fabric):
        (path := tmp_path / "fabric.json").write_text(json.dumps(fabric_to_document(fabric)))
        return path

    return write


def limits(file, way, **flags):
    return list(caveats(configure(None, {"fabric": file, "forwarding": way, **flags})))


def test_the_command_is_not_content_with_unnumbered_parallel_cables(file_of):
    done = hocket(
        "serve", file_of(with_routed_addresses(TWO_CABLES)), "--forwarding", "hosts", "--check"
    )
    verdict, limit, note = done.stdout.splitlines()
    assert done.returncode == 0
    assert verdict == "usable, with limits: 4 hosts on 4 switches, forwarding hosts"
    assert limit.startswith(
        "limit: Probes cannot tell apart the unnumbered parallel cables l0 - s0"
    )
    assert "as far as the switch" in limit
    assert note.startswith("note: Only probes can show")


@pytest.mark.parametrize("way", ["observe", "hosts", "hybrid"])
def test_single_or_numbered_cables_limit_nothing(file_of, way):
    assert limits(file_of(with_routed_addresses(leaf_spine())), way) == []
    assert limits(file_of(with_routed_addresses(TWO_CABLES, numbered=True)), way) == []


@pytest.mark.parametrize(
    ("way", "said"), [("hosts", "Probes cannot name s1,"), ("hybrid", "No pin can lead to s1,")]
)
def test_a_switch_with_no_address_is_named(file_of, way, said):
    fabric = with_routed_addresses(leaf_spine())
    switches = {**fabric.switches, "s1": replace(fabric.switches["s1"], loopback=None)}
    (limit,) = limits(file_of(replace(fabric, switches=switches)), way)
    assert limit.startswith(said)


def test_a_fabric_too_large_for_the_routers_replies_is_told_what_to_raise(file_of):
    file = file_of(with_routed_addresses(leaf_spine(leaves=16, spines=8, hosts_per_leaf=16)))
    (limit,) = limits(file, "hosts")
    assert "one path of 8" in limit
    assert "about 26" in limit
    assert "`probe_replies_per_second`" in limit
    assert limits(file, "hosts", probe_replies_per_second=50) == []
