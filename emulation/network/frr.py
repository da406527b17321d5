"""FRR in one router of the lab: its BGP configuration, and how it is started."""

from collections.abc import Callable, Mapping

from hocket.emulation.addressing import bare, interface_address, is_unnumbered
from hocket.emulation.network.machine import FRR_PROGRAMS
from hocket.topology.fabric import Fabric, link_of, reverse

# A router has a mount namespace of its own, so `vtysh` finds its daemons and not the machine's.
# With the kernel's next-hop objects, FRR 8.4 does not take a restored link back into use.
INSTALL_CONFIGURATION = """
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /etc/frr
    install -d -o frr -g frr /run/frr
    echo no zebra nexthop kernel enable | install -m 644 /dev/stdin /etc/frr/zebra.conf
    install -m 644 /dev/null /etc/frr/vtysh.conf
    install -m 644 /dev/null /etc/frr/staticd.conf
    install -m 644 /dev/stdin /etc/frr/bgpd.conf
"""
"""A script that takes the BGP configuration on its standard input."""

# Killed daemons leave their log buffers in /var/tmp, and size their tables by the limit on files.
_DAEMONS = f"""
    mount -t tmpfs tmpfs /var/tmp
    ulimit -n 1024
    {FRR_PROGRAMS}/zebra --daemon --vty_port 0 --config_file /etc/frr/zebra.conf
    for name; do {FRR_PROGRAMS}/$name --daemon --vty_port 0 --config_file /etc/frr/$name.conf; done
    exec {FRR_PROGRAMS}/bgpd --vty_port 0 --config_file /etc/frr/bgpd.conf \\
        --log stdout --log-level warn
"""
START = ("unshare", "--mount", "sh", "-ec", _DAEMONS, "sh")
"""A command that runs zebra, bgpd, and the daemons that are named after it."""

_FIRST_PRIVATE_AS = 64512

# Routes learned from above are never sent up again, and lose to those learned from below. So paths
# go up and then down. Shared AS numbers would do that for a Clos fabric, but not for any wiring.
_POLICY = f"""\
bgp community-list standard FROM-ABOVE permit {_FIRST_PRIVATE_AS}:1
route-map FROM-ABOVE permit 10
 set community {_FIRST_PRIVATE_AS}:1
 set local-preference 50
route-map UPWARDS deny 10
 match community FROM-ABOVE
route-map UPWARDS permit 20
"""


def bgp_configuration(
    fabric: Fabric, router: str, interface: Callable[[str, int], str], subnets: Mapping[str, str]
) -> str:
    """External BGP on every link to another router, announcing the loopback and the hosts.

    A lost carrier ends a session at once, so the timers can be long enough for a busy machine.
    Over an unnumbered link the peer goes by the name that `interface` gives the router's port.
    A host that is in `subnets` is announced as that subnet.
    """
    loopback = bare(str(fabric.switches[router].loopback))
    hosts = [fabric.hosts[name] for name in fabric.hosts_at.get(router, ())]
    summaries = sorted({subnets[host.name] for host in hosts if host.name in subnets})
    announced = [loopback, *(address for host in hosts for address in host.addresses)]
    peers, sessions = {}, []
    for out in fabric.outgoing[router]:
        _, port, neighbour, *_ = fabric.channels[out]
        if is_unnumbered(fabric, link_of(out)):
            peers[peer := interface(router, port)] = neighbour
            sessions.append(f" neighbor {peer} interface remote-as external")
        elif neighbour in fabric.switches:
            peers[peer := bare(interface_address(fabric, reverse(out)))] = neighbour
            sessions.append(f" neighbor {peer} remote-as external")
    above = [peer for peer, name in peers.items() if fabric.heights[name] > fabric.heights[router]]
    below = [peer for peer, name in peers.items() if fabric.heights[name] < fabric.heights[router]]
    lines = [
        f"router bgp {_FIRST_PRIVATE_AS + list(fabric.switches).index(router)}",
        f" bgp router-id {loopback}",
        " no bgp ebgp-requires-policy",
        " bgp network import-check",
        " bgp bestpath as-path multipath-relax",
        " coalesce-time 0",
        " timers bgp 20 60",
        *sessions,
        *(f" neighbor {peer} timers connect 1" for peer in peers),
        # If both ends dial when a link comes back, one session can be set up and then dropped.
        *(f" neighbor {peer} passive" for peer in below),
        " address-family ipv4 unicast",
        *(f"  network {address}/32" for address in announced),
        *(f"  aggregate-address {subnet} summary-only" for subnet in summaries),
        *(f"  neighbor {peer} route-map FROM-ABOVE in" for peer in above),
        *(f"  neighbor {peer} route-map UPWARDS out" for peer in above),
    ]
    return _POLICY + "\n".join([*lines, ""])
