"""A profile running on particular hosts."""

from dataclasses import dataclass
from typing import Literal

from hocket.traffic.profile import Profile

Steering = Literal["ports", "port-ranges", "address"]
"""How finely a job's traffic can be steered.

- `ports`: the sender opens connections from the source ports that it is told.
- `port-ranges`: it opens many connections a pair, from ports that it does not choose.
- `address`: it has too few connections to split, so a pair takes one path.
"""

MAX_JOBS = 10_000
"""The most in a scenario, and in a controller."""

MAX_CONNECTIONS = 16
"""A pair's traffic is split in whole connections, and over no more than this many."""

MAX_QUEUE_PAIRS = 128
"""The most that NCCL_IB_QPS_PER_CONNECTION allows."""


@dataclass(frozen=True)
class Job:
    """Rank i sends from `hosts[i]`, and ranks may share a host. `hosts` is empty until placed.

    `connections` is the number of queue pairs between two of its hosts. Where it is None, the job
    opens as many as the routing's `max_paths` asks for. `observed` gives the bytes that one host
    was seen to send another in an iteration, which override those derived from the profile.
    """

    name: str
    hosts: tuple[str, ...]
    profile: Profile
    weight: float | None = None
    steering: Steering = "ports"
    can_pace: bool = True
    connections: int | None = None
    observed: tuple[tuple[str, str, float], ...] = ()

    @property
    def importance(self) -> float:
        """Its weight, which by default is the GPUs that it holds: one a rank."""
        return self.profile.ranks if self.weight is None else self.weight
