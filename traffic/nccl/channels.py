"""The channels that NCCL's search finds inside a node, and the speeds that it credits them with.

The search itself walks the node's PCIe tree, which Hocket does not know. These rules give what it
finds where GPUs share an NVSwitch and each NIC sits beside its GPUs. Speeds are in GB/s.
"""

import re
from typing import NamedTuple


class Generation(NamedTuple):
    """NCCL's figures for a family of GPUs. Pairs are limits for two nodes, and for more."""

    nvlink_speed: float
    top_speed: float
    ring_ll128_limit: float
    tree_ll128_limit: tuple[float, float]
    tree_limit: tuple[float, float]
    nvls_tree_limit: tuple[float, float] = (0, 0)
    nvls_efficiency: float = 0


AMPERE = Generation(240, 48, 20, (20, 20), (23.6, 17.8))
HOPPER = Generation(370.8, 48, 36.7, (36.7, 29), (41.4, 36), (57.7, 45.5), 0.85)
BLACKWELL = Generation(721.8, 96, 40, (31.67, 20), (42.8, 24), (96, 80), 0.74)

_SPEEDS = (96, 80, 48, 45, 40, 30, 24, 20, 15, 12, 6, 3, 2.4, 1.2, 0.24, 0.12)
_MOST_CHANNELS = 32
_NAMES = (
    (r"b[123]00", BLACKWELL),
    (r"h[128]00|h20\b|\bgh", HOPPER),
    (r"[av][18]00", AMPERE),
)


def generation_of(compute_capability: float | None, gpu_type: str | None) -> Generation | None:
    """None where neither says which family the GPUs belong to. Older ones count as Ampere."""
    if compute_capability:
        return (AMPERE, HOPPER, BLACKWELL)[min(max(int(compute_capability) - 8, 0), 2)]
    named = (each for name, each in _NAMES if re.search(name, gpu_type or "", re.IGNORECASE))
    return next(named, None)


class Communicator(NamedTuple):
    """A group of `ranks` on `nodes`, of which the poorest has `nics` for them.

    A node is a server, or an NVLink domain that spans servers.
    """

    nodes: int
    ranks: int
    nics: int
    nic_bytes_per_s: float
    generation: Generation = HOPPER

    @property
    def nic_speed(self) -> float:
        return _speed_within(min(self.nic_bytes_per_s / 1e9, self.generation.top_speed))


class Channels(NamedTuple):
    """`number` channels, each of which runs at one speed inside nodes and one between them."""

    number: int
    inside_speed: float
    between_speed: float


def ring_channels(group: Communicator) -> Channels:
    speed, gpu, local = group.nic_speed, group.generation, group.ranks / group.nodes
    number = group.nics * max(1, int(group.nic_bytes_per_s / 1e9 / speed))
    if local > 1:
        number = min(number, max(1, int(gpu.nvlink_speed * local / (local - 1) / speed)))
    number = min(number, _MOST_CHANNELS)
    is_enough = gpu.nvls_efficiency > 0 and speed < 50 and number > 4
    if speed >= 25 and not is_enough and 2 * number <= _MOST_CHANNELS:
        number, speed = 2 * number, speed / 2
    return Channels(number, speed, speed)


def tree_channels(group: Communicator) -> Channels:
    """A tree has a ring's channels, and runs them twice as fast inside if NVLink has the room."""
    number, speed, _ = ring_channels(group)
    has_room = 2 * number * speed <= group.generation.nvlink_speed * 8 / 7
    return Channels(number, 2 * speed if has_room else speed, speed)


def nvls_channels(group: Communicator) -> Channels:
    """Each NIC has a GPU at its head, which takes its share of the sum from the NVSwitch."""
    heads = min(group.nics, group.ranks // group.nodes, _MOST_CHANNELS)
    inside_speed = _speed_within(group.generation.nvlink_speed / (heads + 1))
    return Channels(heads, min(inside_speed, group.nic_speed), group.nic_speed)


def rings_fill_nvlink(group: Communicator) -> bool:
    """Whether NVLink has no room for the extra hop that brings each ring back to its first NIC."""
    return group.nics * group.nic_speed > group.generation.nvlink_speed


def _speed_within(limit: float) -> float:
    return next((speed for speed in _SPEEDS if speed <= limit), _SPEEDS[-1])
