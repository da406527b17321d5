"""GPU types, from their data sheets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from hocket.formats.errors import InputError, suggest

# The types whose runs the kernel efficiencies were fitted on.
MEASURED = ("A100-80", "H100-80")


@dataclass(frozen=True)
class GpuType:
    """`flops` is the peak for fp32 matrices, with TF32 where the GPU has it.

    `half_flops` is the dense peak for 16-bit matrices, and `peer_bps` is what a collective reaches
    inside a server. `network_bps` is the rate of a whole cloud node, which staged plans assume.
    `nic_bps` is each GPU's rate in a training cluster, which jobs given by a model assume.
    A GPU takes the kernel efficiencies of the H100 if it is `like_hopper`, and else the A100's.
    """

    memory_bytes: float
    flops: float
    memory_bps: float
    peer_bps: float
    network_bps: float = 100e9
    per_node: int = 8
    dollars_per_hour: float | None = None
    half_flops: float | None = None
    nic_bps: float | None = None
    like_hopper: bool = False

    def peak_flops(self, value_bytes: int) -> float:
        return self.flops if value_bytes > 2 else self.half_flops or 2 * self.flops


def _older(gb: int, tflops: float, half: float, *rates_bps: float, price: float = 0) -> GpuType:
    memory, peer, network = rates_bps
    sheet = gb * 1e9, tflops * 1e12, memory, peer, network
    return GpuType(*sheet, 8, price or None, half * 1e12)


def _a100(gb: int, memory_bps: float, price: float | None = None) -> GpuType:
    return GpuType(gb * 1e9, 156e12, memory_bps, 1950e9, 100e9, 8, price, 312e12, 200e9)


def _hgx(gb: int, tflops: float, half: float, memory_bps: float, peer_bps: float) -> GpuType:
    sheet = gb * 1e9, tflops * 1e12, memory_bps, peer_bps
    return GpuType(*sheet, 400e9, 8, None, half * 1e12, 400e9, like_hopper=True)


GPU_TYPES: Mapping[str, GpuType] = {
    "V100-16": _older(16, 15.7, 125, 7.2e12, 550e9, 100e9, price=2.86),
    "V100-32": _older(32, 15.7, 125, 7.2e12, 950e9, 800e9),
    "A100-40": _a100(40, 12.4e12, price=3.67),
    "A100-80": _a100(80, 16.3e12),
    "H100-80": _hgx(80, 495, 989, 26.8e12, 2900e9),
    "H800-80": _hgx(80, 495, 989, 26.8e12, 1300e9),
    "H200-141": _hgx(141, 495, 989, 38.4e12, 2900e9),
    "B200-180": _hgx(180, 1125, 2250, 61.6e12, 5800e9),
    "GH-96": GpuType(96e9, 495e12, 32e12, 2000e9, 200e9, 4, 11.06, 989e12, 200e9, like_hopper=True),
    "Titan-RTX": _older(24, 16.3, 130, 5.4e12, 90e9, 25e9),
    "RTX-2080": _older(11, 13.4, 54, 4.9e12, 90e9, 25e9),
    "RTX-3090": GpuType(24e9, 35.6e12, 7.5e12, 60e9, 25e9, half_flops=71e12),
}

_NOISE = re.compile(r"nvidia|tesla|geforce|sxm\d?|hbm\d?e?|(?<=\d)\s*gi?b?\b|[^a-z0-9]")
_ALIASES = {"gh200": "GH-96", "gh20096": "GH-96", "b200192": "B200-180"}


def gpu_named(name: str, known: Mapping[str, GpuType] = GPU_TYPES) -> str:
    """A type's own spelling, from one such as `h100` or `NVIDIA A100-SXM4-80GB`."""
    for own in known:
        if own.lower() == name.lower():
            return own
    letters = _letters(name)
    matches = [own for own in known if letters == _letters(own) or _ALIASES.get(letters) == own]
    matches = matches or [own for own in known if letters == own.lower().partition("-")[0]]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"GPU type {name!r} could be {' or '.join(matches)}: say which")
    hint = suggest(name, known) or f"; the types are {', '.join(known)}"
    raise InputError(f"unknown GPU type {name!r} (gpus.yaml can add one){hint}")


def name_of(gpu: GpuType, known: Mapping[str, GpuType] = GPU_TYPES) -> str:
    return next(name for name, each in known.items() if each is gpu)


def _letters(name: str) -> str:
    return _NOISE.sub("", name.lower())
