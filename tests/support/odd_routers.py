"""Making the lab's routers choose as some switches do, by nftables marks and policy routing."""

from hocket.emulation.addressing import bare

_QUEUE_PAIR, _OPCODE = "@th,104,24", "@th,64,8"
"""The fields of the base transport header, by their bits from the start of the UDP header."""
_WRITE_ONLY = 10
_FLOWLET_GAP = "30ms"


def hash_on_queue_pair(network, leaf):
    uplinks = len(network.fabric.uplinks_of(leaf))
    _choose_by_mark(
        network, leaf, f"meta mark set jhash udp sport . {_QUEUE_PAIR} mod {uplinks} offset 1"
    )


def spray_writes(network, leaf, dscp):
    """Only RDMA writes of this class are sprayed, so a probe that is not one sees hashing."""
    rule = f"ip dscp {dscp} {_OPCODE} {_WRITE_ONLY} {_random_mark(network, leaf)}"
    _choose_by_mark(network, leaf, rule)


def balance_flowlets(network, leaf):
    """A source port keeps its uplink for as long as it does not pause."""
    marks = range(1, len(network.fabric.uplinks_of(leaf)) + 1)
    sets = (
        f"set on{mark} {{ type inet_service; flags dynamic, timeout; timeout {_FLOWLET_GAP}; }}"
        for mark in marks
    )
    _choose_by_mark(
        network,
        leaf,
        _random_mark(network, leaf),
        *(f"udp sport @on{mark} meta mark set {mark}" for mark in marks),
        *(f"meta mark {mark} update @on{mark} {{ udp sport }}" for mark in marks),
        sets="\n".join(sets),
    )


def tunnel(network, leaf, host):
    """A leaf sends what is for a host through VXLAN, to that host's own leaf."""
    fabric, far = network.fabric, network.fabric.edge_of(host)
    near_end, far_end = (bare(fabric.switches[each].loopback) for each in (leaf, far))
    for router, local, remote in ((leaf, near_end, far_end), (far, far_end, near_end)):
        device = f"link add vx1 up type vxlan id 1 local {local} remote {remote} dstport 4789"
        network.run(["ip", *device.split()], router)
    route = f"route add {fabric.hosts[host].address} via {far_end} dev vx1 onlink metric 1"
    network.run(["ip", *route.split()], leaf)


def _random_mark(network, leaf):
    return f"meta mark set numgen random mod {len(network.fabric.uplinks_of(leaf))} offset 1"


def _choose_by_mark(network, leaf, *rules, sets=""):
    """RoCE from the leaf's own hosts goes by the uplink whose number the rules mark it with."""
    fabric, commands = network.fabric, ""
    for mark, out in enumerate(fabric.uplinks_of(leaf), 1):
        commands += f"route add default {network.next_hop(out)} table {mark}\n"
        commands += f"rule add fwmark {mark} table {mark}\n"
    network.run(["ip", "-batch", "-"], leaf, stdin=commands)
    own = ", ".join(fabric.hosts[host].address for host in fabric.hosts_at[leaf])
    lines = "\n".join(f"ip saddr {{ {own} }} udp dport 4791 {rule}" for rule in rules)
    script = f"""table ip choosing {{
        {sets}
        chain marking {{
            type filter hook prerouting priority mangle
            {lines}
        }}
    }}\n"""
    network.run(["nft", "--file", "-"], leaf, stdin=script)
