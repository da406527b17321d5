"""What a function asks of a GPU, and what it is granted."""

import math
from dataclasses import dataclass, replace

from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import MAX_BYTES, MAX_SECONDS, check_name

MIB = 2**20
MAX_CLIENTS = 48  # One MPS server takes this many, on Volta and later.


@dataclass(frozen=True, order=True)
class Gpu:
    host: str
    index: int
    kind: str
    memory_bytes: float


@dataclass(frozen=True)
class Request:
    """`workload` names it in the interference table; `kinds` limits it to those GPU types."""

    name: str
    compute: float
    memory_bytes: float
    lease_s: float = 60.0
    workload: str | None = None
    workflow: str | None = None
    kinds: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            check_name(self.name)
        except InputError as error:
            raise FieldError(("name",), str(error)) from None
        if not 0 < self.compute <= 1:
            raise FieldError(("compute",), "a share of a GPU is above 0 and at most 1 (or 100%)")
        if not MIB <= self.memory_bytes <= MAX_BYTES:
            raise FieldError(("memory",), "must be from 1MiB to 1PB; a bare number is bytes")
        if not 0 < self.lease_s <= MAX_SECONDS:
            raise FieldError(("lease",), f"must be above 0 and at most {MAX_SECONDS:g} s")

    @property
    def percent(self) -> int:
        """The share in whole percent, rounded up, so that shares add exactly."""
        return max(1, math.ceil(round(self.compute * 100, 6)))

    def suits(self, gpu: Gpu) -> bool:
        wanted = not self.kinds or gpu.kind.lower() in map(str.lower, self.kinds)
        return wanted and self.memory_bytes <= gpu.memory_bytes


@dataclass(frozen=True)
class Grant:
    request: Request
    gpu: Gpu
    expires_at: float

    def renewed(self, now: float) -> "Grant":
        return replace(self, expires_at=max(self.expires_at, now + self.request.lease_s))

    def environment(self) -> dict[str, str]:
        """The variables for the function's process, on a host that runs the MPS daemon."""
        return {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": str(self.gpu.index),
            "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(self.request.percent),
            # The process sees one device, and numbers it 0.
            "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"0={int(self.request.memory_bytes // MIB)}M",
        }
