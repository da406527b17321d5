"""What `serve --check` and `bgp-config` say, and what the sessions are taken to show."""

import json
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network

import pytest

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.peering import caveats_of, check_peering
from hocket.controller.forwarding.bgp.sessions import DIALLING_S, SETTLING_S, Sessions
from hocket.controller.forwarding.bgp.switch_lines import SwitchLines
from hocket.controller.settings import Settings
from hocket.emulation.addressing import with_routed_addresses
from hocket.formats.errors import InputError
from hocket.topology.document import fabric_to_document
from support.commands import hocket
from support.fabrics import generated
from support.lab import leaf_spine

FABRIC = with_routed_addresses(leaf_spine())
RANGE = Settings().bgp_beacons


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"insecure": False}, "give --bgp-password-file"),
        ({"bgp_switches": {"l9": "10.9.0.1"}}, "the fabric has no switch 'l9'"),
        ({"bgp_switches": {"l0": "leaf0"}}, "l0 has 'leaf0', which is not IPV4 or IPV4:PORT"),
        ({"bgp_switches": {"l0": "10.9.0.1:0"}}, "which is not IPV4"),
        ({"bgp_switches": {"l0": "10.9.0.1", "s1": "10.9.0.1:180"}}, "l0 and s1 both have"),
        ({"bgp_beacons": IPv4Network("198.18.0.0/30")}, "this fabric needs a /29"),
        ({"bgp_beacons": IPv4Network("10.1.0.0/16")}, "holds 10.1.0.0, an address of 'l0'"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_their_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        check_peering(Settings(**{"insecure": True} | settings), FABRIC)


def test_a_missing_loopback_or_speaker_and_a_password_that_is_no_word_are_refused(
    tmp_path, monkeypatch
):
    bare = replace(FABRIC, switches=leaf_spine().switches)
    with pytest.raises(InputError, match="BGP needs an address for l0"):
        check_peering(Settings(insecure=True), bare)
    (file := tmp_path / "password").write_text("secret\nno router bgp\n")
    with pytest.raises(InputError, match="a BGP password is 1 to 80"):
        check_peering(Settings(bgp_password_file=file), FABRIC)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs GoBGP 3"):
        check_peering(Settings(insecure=True), FABRIC)


def test_a_fabric_of_too_many_nics_on_two_leaves_is_refused():
    fabric = generated("leaf-spine", leaves=16, spines=64, hosts_per_leaf=96, dual_tor=True)
    with pytest.raises(InputError, match="beacons on this fabric, and the limit is 131,072"):
        Beacons(fabric, IPv4Network("100.64.0.0/10"))


@pytest.mark.parametrize(("name", "cause"), [(None, "has no name"), ("a\nend", "is not an")])
def test_no_line_is_printed_for_a_port_that_frr_could_not_know(name, cause):
    lines = SwitchLines(Beacons(FABRIC, RANGE), Settings(), [], None, lambda _: name)
    with pytest.raises(InputError, match=f"link l0:3 to s0:1: .*{cause}"):
        lines.setup("l0")


@pytest.mark.gobgp
def test_the_commands_check_a_fabric_and_print_a_switchs_lines(tmp_path):
    numbered = with_routed_addresses(leaf_spine(), numbered=True)
    (fabric := tmp_path / "fabric.json").write_text(json.dumps(fabric_to_document(numbered)))
    (password := tmp_path / "password").write_text("0123abcd\n")
    secret = ("--bgp-password-file", password)

    checked = hocket("serve", fabric, "--forwarding", "bgp", "--check", cwd=tmp_path)
    assert (checked.returncode, "--bgp-password-file" in checked.stderr) == (2, True)
    printed = hocket("bgp-config", fabric, "--switch", "l0", "--controller", "10.9.0.2", *secret)
    assert " neighbor 10.9.0.2 password 0123abcd\n" in printed.stdout
    spine = numbered.links[numbered.links_between("l0", "s1")[0]].b_address.removesuffix("/31")
    assert f"  neighbor {spine} distribute-list HOCKET-SLOT-1 in\n" in printed.stdout

    settings = Settings(insecure=True)
    assert not list(caveats_of(check_peering(settings, numbered)))
    (caveat,) = caveats_of(check_peering(settings, FABRIC))
    assert "cannot name the BGP neighbours at l0:3" in caveat


class Heard:
    """Sessions on which every switch has announced what its lines make it announce."""

    def __init__(self, *silent):
        self.beacons = beacons = Beacons(FABRIC, RANGE)
        self.sessions = Sessions(beacons, FABRIC.switches, 0.0)
        for switch in FABRIC.switches:
            self.sessions.on_session(switch, True, 0.0)
            signs = [beacons.sign_of(out) for out in beacons.downlinks[switch]]
            for address in (signs or [beacons.address(0, switch)]) * (switch not in silent):
                self.sessions.on_route(switch, address, beacons.stamp, 0.0)

    def withdraw(self, spine, leaf):
        (link,) = FABRIC.links_between(leaf, spine)
        self.sessions.on_route(spine, self.beacons.sign_of(2 * link + 1), None, 0.0)
        return link

    def incidents(self, now=DIALLING_S):
        return {incident.id: incident.summary for incident in self.sessions.incidents(now)}


def test_a_link_is_down_only_by_the_word_of_a_settled_session_which_stands_when_it_is_lost():
    heard = Heard()
    link = heard.withdraw("s0", "l1")
    assert not heard.sessions.withdrawn(SETTLING_S / 2)
    assert heard.sessions.withdrawn(SETTLING_S) == {link}
    assert not heard.incidents()
    heard.sessions.on_session("s0", False, 10.0)
    assert heard.sessions.withdrawn(20.0) == {link}
    assert heard.incidents().keys() == {"switch_away/s0"}


def test_a_leaf_that_nobody_hears_is_reported_and_not_taken_for_cut_off():
    heard = Heard()
    heard.withdraw("s0", "l1")
    heard.withdraw("s1", "l1")
    assert not heard.sessions.withdrawn(SETTLING_S)
    assert "reach no switch above it" in heard.incidents()["switch_rejected/l1"]


def test_a_switch_without_its_lines_gets_no_routes_and_one_with_host_routes_is_outranked():
    heard = Heard("l0")
    assert heard.sessions.ready() == {"l1", "s0", "s1"}
    assert "tells Hocket of no beacon" in heard.incidents()["switch_rejected/l0"]
    witness = int(IPv4Address(FABRIC.hosts["h0"].address))
    heard.sessions.on_route("s0", witness, heard.beacons.stamp, 1.0)
    assert heard.sessions.outranked() == {"s0"}
