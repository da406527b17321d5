"""GPU types, from their data sheets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from hocket.formats.errors import InputError, suggest

Generation = Literal["ampere", "hopper", "blackwell", "blackwell_ultra"]

PCIE_BPS = 200e9
# The two GPUs of a superchip share the memory of one Grace CPU, which is slower than their links.
GRACE_BPS = 1500e9


@dataclass(frozen=True)
class GpuType:
    """`flops` is the peak for fp32 matrices, with TF32 where the GPU has it.

    `half_flops`, `fp8_flops` and `fp4_flops` are the dense peaks for narrower matrices, and
    `peer_bps` is what a collective reaches over NVLink. `network_bps` is the rate of a whole cloud
    node, which staged plans assume. `nic_bps` is each GPU's rate in a training cluster, which jobs
    given by a model assume. `nvlink_gpus` is given where an NVLink domain spans servers, and
    `host_bps` is the rate to the CPU's memory.

    A GPU takes the kernel efficiencies of its `generation`, and older ones take Ampere's.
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
    generation: Generation = "ampere"
    fp8_flops: float | None = None
    fp4_flops: float | None = None
    nvlink_gpus: int | None = None
    host_bps: float = PCIE_BPS

    def peak_flops(self, operand_bytes: float) -> float:
        """The peak for matrices of such values, or for the narrowest that this GPU has."""
        if operand_bytes > 2:
            return self.flops
        half_flops = self.half_flops or 2 * self.flops
        narrow_flops = {1: self.fp8_flops, 0.5: self.fp4_flops}
        return narrow_flops.get(operand_bytes) or half_flops


def _older(gb: int, tflops: float, half: float, *rates_bps: float, price: float = 0) -> GpuType:
    memory, peer, network = rates_bps
    sheet = gb * 1e9, tflops * 1e12, memory, peer, network
    return GpuType(*sheet, 8, price or None, half * 1e12)


def _a100(gb: int, memory_bps: float, price: float | None = None) -> GpuType:
    return GpuType(gb * 1e9, 156e12, memory_bps, 1950e9, 100e9, 8, price, 312e12, 200e9)


def _hopper(gb: int, memory_bps: float, peer_bps: float) -> GpuType:
    sheet = gb * 1e9, 495e12, memory_bps, peer_bps
    return GpuType(*sheet, 400e9, 8, None, 989e12, 400e9, "hopper", 1979e12)


def _blackwell(gb: int, half: float, memory_bps: float, *, ultra: bool) -> GpuType:
    """Blackwell Ultra has half as much FP4 again, and NICs of twice the rate."""
    return GpuType(
        memory_bytes=gb * 1e9,
        flops=half * 1e12 / 2,
        memory_bps=memory_bps,
        peer_bps=5800e9,
        network_bps=400e9,
        half_flops=half * 1e12,
        nic_bps=800e9 if ultra else 400e9,
        generation="blackwell_ultra" if ultra else "blackwell",
        fp8_flops=2 * half * 1e12,
        fp4_flops=(6 if ultra else 4) * half * 1e12,
    )


def _nvl72(gpu: GpuType) -> GpuType:
    return replace(gpu, per_node=4, nvlink_gpus=72, host_bps=GRACE_BPS)


GPU_TYPES: Mapping[str, GpuType] = {
    "V100-16": _older(16, 15.7, 125, 7.2e12, 550e9, 100e9, price=2.86),
    "V100-32": _older(32, 15.7, 125, 7.2e12, 950e9, 800e9),
    "A100-40": _a100(40, 12.4e12, price=3.67),
    "A100-80": _a100(80, 16.3e12),
    "H100-80": _hopper(80, 26.8e12, 2900e9),
    "H800-80": _hopper(80, 26.8e12, 1300e9),
    "H200-141": _hopper(141, 38.4e12, 2900e9),
    "B200-180": _blackwell(180, 2250, 61.6e12, ultra=False),
    "B300": _blackwell(270, 2250, 61.6e12, ultra=True),
    "GB200": _nvl72(_blackwell(186, 2500, 64e12, ultra=False)),
    "GB300": _nvl72(_blackwell(279, 2500, 64e12, ultra=True)),
    "GH-96": replace(
        _hopper(96, 32e12, 2000e9),
        network_bps=200e9,
        per_node=4,
        dollars_per_hour=11.06,
        nic_bps=200e9,
        host_bps=GRACE_BPS,
    ),
    "Titan-RTX": _older(24, 16.3, 130, 5.4e12, 90e9, 25e9),
    "RTX-2080": _older(11, 13.4, 54, 4.9e12, 90e9, 25e9),
    "RTX-3090": GpuType(24e9, 35.6e12, 7.5e12, 60e9, 25e9, half_flops=71e12),
}

_NOISE = re.compile(r"nvidia|tesla|geforce|sxm\d?|nvl72|hbm\d?e?|(?<=\d)\s*gi?b?\b|[^a-z0-9]")
_ALIASES = {
    **dict.fromkeys(("gh200", "gh20096"), "GH-96"),
    "b200192": "B200-180",
    **dict.fromkeys(("b300270", "b300288", "b300ac"), "B300"),
    **dict.fromkeys(("gb200186", "gb200192"), "GB200"),
    **dict.fromkeys(("gb300279", "gb300288"), "GB300"),
}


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
