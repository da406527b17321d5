"""The replicas of a staged plan, and the links between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hocket.formats.errors import InputError, suggest
from hocket.training.gpus import GPU_TYPES, GpuType, gpu_named

Floats = NDArray[np.float64]

DEFAULT_ZONE = "default"
UNMEASURED_BETWEEN_ZONES_BPS = 5e9
# A fitted curve says nothing of messages outside the sizes that such curves are measured on.
CURVE_RANGE_MB = (0.25, 1024.0)
SLOWEST_SHARE_OF_PEAK = 0.02


class Replica(NamedTuple):
    """One replica of a stage: `degree` GPUs of one node, in tensor parallel."""

    gpu: str
    zone: str
    degree: int


@dataclass(frozen=True)
class Curve:
    """GB/s as a polynomial in log2 of a message's MB, highest power first."""

    coefficients: tuple[float, ...]
    peak_bytes_per_s: float

    @classmethod
    def flat(cls, rate_bps: float) -> "Curve":
        return cls((rate_bps / 8e9,), rate_bps / 8)

    def bytes_per_s(self, message_bytes: ArrayLike) -> Floats:
        size = np.log2(np.clip(np.divide(message_bytes, 1e6), *CURVE_RANGE_MB))
        rate = np.polyval(self.coefficients, size) * 1e9
        peak = self.peak_bytes_per_s
        return np.asarray(np.clip(rate, SLOWEST_SHARE_OF_PEAK * peak, peak))


@dataclass(frozen=True)
class Hardware:
    """`curves` holds the rate between two nodes, summed over the `degree` GPUs that send."""

    gpus: Mapping[str, GpuType] = field(default_factory=lambda: GPU_TYPES)
    curves: Mapping[tuple[Replica, Replica], Curve] = field(default_factory=dict)
    dollars_per_gb: Mapping[tuple[str, str], float] = field(default_factory=dict)
    zones: tuple[str, ...] = ()

    @property
    def default_zone(self) -> str:
        return self.zones[0] if self.zones else DEFAULT_ZONE

    def gpu_named(self, name: str) -> str:
        """A type's own spelling."""
        return gpu_named(name, self.gpus)

    def check_zone(self, zone: str) -> None:
        if self.zones and zone not in self.zones:
            hint = suggest(zone, self.zones) or f"; the zones are {', '.join(self.zones)}"
            raise InputError(f"the profiles know no zone {zone!r}{hint}")

    def measured_curve(self, a: Replica, b: Replica, senders: int) -> Curve | None:
        for count in range(senders, 0, -1):
            ends = a._replace(degree=count), b._replace(degree=count)
            if curve := self.curves.get(ends) or self.curves.get((ends[1], ends[0])):
                return curve
        return None

    def curve(self, a: Replica, b: Replica, senders: int) -> Curve:
        """An unmeasured link is no faster than either end is with its own kind."""
        if curve := self.measured_curve(a, b, senders):
            return curve
        limits = [
            self.measured_curve(end, end, senders) or Curve.flat(self.gpus[end.gpu].network_bps)
            for end in (a, b)
        ]
        if a.zone != b.zone:
            limits.append(Curve.flat(UNMEASURED_BETWEEN_ZONES_BPS))
        return min(limits, key=lambda curve: curve.peak_bytes_per_s)

    def dollars_per_byte(self, a: str, b: str) -> float:
        """The mean of both directions, since training sends as much each way."""
        there = self.dollars_per_gb.get((a, b), self.dollars_per_gb.get((b, a), 0.0))
        return (there + self.dollars_per_gb.get((b, a), there)) / 2e9
