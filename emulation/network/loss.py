"""The nftables rules by which a cable silently loses a share of the hosts' packets."""

from collections.abc import Iterable
from typing import Literal

Hook = Literal["ingress", "egress"]

_DRAWS = 1_000_000
# Open vSwitch reads a packet before the ingress hook does, and a drop on the way out would give the
# sender an error. So there the frame gets an experimental type, which nothing forwards.
_LOSING = {"ingress": "drop", "egress": "ether type set 0x88b5"}


def loss_rules(channel: int, hook: Hook, device: str, share: float, hosts: Iterable[str]) -> str:
    """A script for `nft` that replaces the loss of one channel. `hosts` are their addresses."""
    table = f"table netdev loss{channel}"
    removal = f"add {table}\ndelete {table}\n"
    if not share:
        return removal
    chance = f"numgen random mod {_DRAWS} < {max(round(share * _DRAWS), 1)}" if share < 1 else ""
    return f"""{removal}{table} {{
        set hosts {{ type ipv4_addr; elements = {{ {", ".join(hosts)} }}; }}
        chain lose {{ {chance} {_LOSING[hook]}; }}
        chain cable {{
            type filter hook {hook} device "{device}" priority 0
            ip saddr @hosts goto lose
            ip daddr @hosts goto lose
        }}
    }}\n"""
