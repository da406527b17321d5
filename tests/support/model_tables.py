"""Model switches, and walking a packet through their tables to see where it can end up."""

from ipaddress import IPv4Address

from hocket.controller.forwarding.openflow.rules import ARP
from hocket.controller.forwarding.openflow.walk import ip_headers, walk


class ModelSwitch:
    """Applies rules one at a time, and calls `after_change` on each state in between."""

    def __init__(self, name, after_change=lambda switch, key: None):
        self.name = name
        self.rules = {}
        self.capacity = None
        self.after_change = after_change

    async def write(self, rules):
        refused = {}
        for key, action in rules.items():
            if key not in self.rules and len(self.rules) == self.capacity:
                refused[key] = "its table is full"
            else:
                self.rules[key] = action
                self.after_change(self.name, key)
        return refused

    async def remove(self, keys):
        for key in keys:
            del self.rules[key]
            self.after_change(self.name, key)


def packet(fabric, src, dst, port=40000, protocol=6):
    address = fabric.hosts[dst].address if dst in fabric.hosts else dst
    return ip_headers(fabric.hosts[src].address, address, protocol, port)


def arp_request(fabric, dst):
    return {"eth_type": ARP, "arp_tpa": int(IPv4Address(fabric.hosts[dst].address))}


def journeys(fabric, tables, src, headers):
    """Every way that a packet can go, as (its last host, "dropped" or "looped", the channels)."""
    return [
        (fabric.channels[path[-1]].dst if ending == "delivered" else ending, path)
        for ending, path, _ in walk(fabric, tables, src, headers)
    ]


def endings(fabric, tables, src, headers):
    return {ending for ending, _ in journeys(fabric, tables, src, headers)}
