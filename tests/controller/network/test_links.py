from hocket.controller.network.links import LinkHealth
from hocket.diagnosis.ports import FLAP_WINDOW_S
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1)
(LINK,) = FABRIC.links_between("l0", "s0")
LEAF_PORT, SPINE_PORT = FABRIC.links[LINK].a_port, FABRIC.links[LINK].b_port


def health():
    links = LinkHealth(FABRIC, lambda: None)
    for switch in FABRIC.switches:
        links.on_switch(switch, connected=True)
    return links


def flap(links, now):
    links.on_port("l0", LEAF_PORT, False, now)
    links.on_port("l0", LEAF_PORT, True, now)


def test_a_link_is_down_until_both_its_ends_are_up():
    links = health()
    links.on_port("l0", LEAF_PORT, False, 0)
    links.on_ports("s0", {SPINE_PORT + 1: True}, 0)
    links.on_port("l0", LEAF_PORT, True, 1)
    assert links.down == {LINK: "down"}
    links.on_port("s0", SPINE_PORT, True, 1)
    assert links.down == {}


def test_a_flapping_link_is_held_out_for_longer_each_time_and_then_forgiven():
    links = health()
    flap(links, 0)
    assert links.down == {}
    for now, hold_s in ((1, 2), (10, 4), (20, 8)):
        flap(links, now)
        links.release_holds(now + hold_s - 0.1)
        assert links.down == {LINK: "flapping"}
        links.release_holds(now + hold_s)
        assert links.down == {}
    flap(links, 20 + FLAP_WINDOW_S)
    assert links.down == {}


def test_a_lost_connection_downs_no_link_but_a_rebooted_switch_draws_no_traffic():
    links = health()
    links.on_switch("s0", connected=False)
    assert links.down == {}
    flap(links, 0)
    assert "waits for s0" in links.down[LINK]
    links.on_switch("s0", connected=True)
    assert links.down == {}
