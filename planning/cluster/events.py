"""What the planner is told, and what it answers."""

from dataclasses import dataclass

from hocket.planning.cluster.placing import Placement
from hocket.planning.cluster.specs import Spec
from hocket.planning.scheduling.jobs import Size
from hocket.planning.sharing.model import Gpu
from hocket.planning.sharing.model import Grant as Share
from hocket.planning.sharing.model import Request as Need


@dataclass(frozen=True)
class Submitted:
    """A job asks for GPUs. With `standby`, it stays even if it gets no promise."""

    job: str
    spec: Spec
    within_s: float | None = None
    standby: bool = False
    tried: tuple[Size, ...] = ()
    """The sizes whose rates on the fabric are known. The others run as the spec says."""
    wants_offer: bool = True
    refuse_hopeless: bool = False
    """The job does not stand by for a deadline that no size could meet."""


@dataclass(frozen=True)
class Rated:
    """The fabric or the neighbours have changed the rates of some of a job's sizes."""

    job: str
    spec: Spec
    sizes: tuple[Size, ...]


@dataclass(frozen=True)
class Placed:
    """A `Placement` has been worked out. It is ignored if the cluster has moved on since."""

    placement: Placement
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class Reported:
    """A job tells its progress on one allocation, and with `released`, that it has left it."""

    job: str
    generation: int
    steps_done: float
    released: bool = False
    steps_per_s: float | None = None
    """The speed that its reports on this allocation show, once they show one."""


@dataclass(frozen=True)
class Finished:
    job: str


@dataclass(frozen=True)
class SharesAsked:
    needs: tuple[Need, ...]
    likely: frozenset[Gpu] = frozenset()
    """The GPUs to try first. Packing a large batch takes long, so its caller finds these."""


@dataclass(frozen=True)
class SharesRenewed:
    names: tuple[str, ...]


@dataclass(frozen=True)
class SharesReleased:
    names: frozenset[str]


@dataclass(frozen=True)
class ClockStepped:
    """The clock was set this much forward, or back if negative, and no time passed meanwhile."""

    seconds: float


Event = (
    Submitted
    | Rated
    | Placed
    | Reported
    | Finished
    | SharesAsked
    | SharesRenewed
    | SharesReleased
    | ClockStepped
)


@dataclass(frozen=True)
class Changes:
    """What one step did, and what its caller must do next."""

    moved: frozenset[str] = frozenset()
    """The jobs that were admitted, have ended, or have other hosts."""
    regranted: frozenset[str] = frozenset()
    """The moved jobs, and those that must checkpoint or whose promise was made or broken."""
    placements: tuple[Placement, ...] | None = None
    """The jobs whose turn has come, the most urgent first. None leaves the last list standing."""
    offer_s: float | None = None
    """For a submitted job that got no promise, the least `within_s` that would get one."""
    shares: tuple[Share, ...] = ()
    """The shares that the event acquired, renewed or released."""
