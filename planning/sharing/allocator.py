"""Granting shares of GPUs. The caller tells the time, and ends the leases that run out."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from hocket.formats.errors import InputError
from hocket.planning.sharing.interference import Interference
from hocket.planning.sharing.model import Gpu, Grant, Request
from hocket.planning.sharing.packing import Packer, has_room

DEFAULT_MAX_SLOWDOWN = 1.25
MAX_BATCH = 256


def check_batch(requests: Sequence[Request], grants: Mapping[str, Grant]) -> None:
    """Refuse too many requests, a repeated name, or other needs for a name that has a grant."""
    if len(requests) > MAX_BATCH:
        raise InputError(f"{len(requests)} requests at once; the limit is {MAX_BATCH}")
    seen = set()
    for request in requests:
        if request.name in seen:
            raise InputError(f"{request.name!r} is requested twice")
        seen.add(request.name)
        held = grants.get(request.name)
        if held and held.request != request:
            raise InputError(f"{request.name!r} holds a grant with other needs: release it")


class Allocator:
    """A GPU is in use for exactly as long as some grant is on it."""

    def __init__(
        self,
        gpus: Iterable[Gpu],
        interference: Interference | None = None,
        max_slowdown: float = DEFAULT_MAX_SLOWDOWN,
        grants: Iterable[Grant] = (),
    ) -> None:
        if not 1 <= max_slowdown < float("inf"):
            raise InputError(f"the slowdown limit must be finite and 1 or more, not {max_slowdown}")
        self.grants: dict[str, Grant] = {}
        self.tenants: dict[Gpu, list[Request]] = {gpu: [] for gpu in sorted(gpus)}
        self._interference, self._max_slowdown = interference or Interference({}), max_slowdown
        for grant in grants:
            self._add(grant)

    @property
    def in_use(self) -> dict[Gpu, list[Request]]:
        return {gpu: tenants for gpu, tenants in self.tenants.items() if tenants}

    def acquire(
        self,
        requests: Sequence[Request],
        now: float,
        near: Iterable[Gpu] = (),
        among: Collection[Gpu] | None = None,
    ) -> list[Grant] | None:
        """Grant all of `requests`, or none and return None. Asking again renews a grant.

        They go close to each other, to their workflows' other grants, and to the GPUs in `near`.
        """
        check_batch(requests, self.grants)
        new = [request for request in requests if request.name not in self.grants]
        workflows = {request.workflow for request in requests} - {None}
        kin = {grant.gpu for grant in self.grants.values() if grant.request.workflow in workflows}
        tenants = {gpu: own for gpu, own in self.tenants.items() if among is None or gpu in among}
        chosen = Packer(tenants, self._interference, self._max_slowdown).choose(new, {*kin, *near})
        if chosen is None:
            return None
        for request in requests:
            if request.name in chosen:
                self._add(Grant(request, chosen[request.name], now + request.lease_s))
            else:
                self.grants[request.name] = self.grants[request.name].renewed(now)
        return [self.grants[request.name] for request in requests]

    def release(self, name: str) -> None:
        if grant := self.grants.pop(name, None):
            self.tenants[grant.gpu].remove(grant.request)

    def _add(self, grant: Grant) -> None:
        if not has_room(grant.gpu, [*self.tenants[grant.gpu], grant.request]):
            raise InputError(f"GPU {grant.gpu.index} of {grant.gpu.host} is overcommitted")
        self.tenants[grant.gpu].append(grant.request)
        self.grants[grant.request.name] = grant
