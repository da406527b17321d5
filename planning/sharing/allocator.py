"""Leases on shares of GPUs. The caller tells the time, and owns the pool of whole GPUs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from hocket.formats.errors import InputError
from hocket.planning.sharing.interference import Interference
from hocket.planning.sharing.model import Gpu, Grant, Request
from hocket.planning.sharing.packing import Packer, has_room

DEFAULT_MAX_SLOWDOWN = 1.25
MAX_BATCH = 256


class Pool(Protocol):
    """Whole GPUs. One that is taken is in nobody else's hands until it is given back."""

    def free(self) -> Iterable[Gpu]: ...

    def take(self, gpu: Gpu) -> None: ...

    def give_back(self, gpu: Gpu) -> None: ...


class ListPool:
    def __init__(self, gpus: Iterable[Gpu]) -> None:
        self._is_free = dict.fromkeys(sorted(gpus), True)

    def free(self) -> list[Gpu]:
        return [gpu for gpu, is_free in self._is_free.items() if is_free]

    def take(self, gpu: Gpu) -> None:
        if not self._is_free.get(gpu):
            raise InputError(f"GPU {gpu.index} of {gpu.host} is not free")
        self._is_free[gpu] = False

    def give_back(self, gpu: Gpu) -> None:
        self._is_free[gpu] = True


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
    """It keeps a GPU for exactly as long as some grant is on it. `grants` is its whole state."""

    def __init__(
        self,
        pool: Pool,
        interference: Interference | None = None,
        max_slowdown: float = DEFAULT_MAX_SLOWDOWN,
        grants: Iterable[Grant] = (),
    ) -> None:
        if not 1 <= max_slowdown < float("inf"):
            raise InputError(f"the slowdown limit must be finite and 1 or more, not {max_slowdown}")
        self._pool = pool
        self._interference = interference or Interference({})
        self._max_slowdown = max_slowdown
        self._grants: dict[str, Grant] = {}
        self._tenants: dict[Gpu, list[Request]] = {}
        for grant in grants:
            if grant.request.name in self._grants:
                raise InputError(f"{grant.request.name!r} is granted twice")
            if not has_room(grant.gpu, [*self._tenants.get(grant.gpu, ()), grant.request]):
                raise InputError(f"GPU {grant.gpu.index} of {grant.gpu.host} is overcommitted")
            self._add(grant)

    @property
    def grants(self) -> Mapping[str, Grant]:
        return self._grants

    @property
    def gpus(self) -> Collection[Gpu]:
        return self._tenants.keys()

    @property
    def next_expiry(self) -> float | None:
        return min((grant.expires_at for grant in self._grants.values()), default=None)

    def tenants(self, gpu: Gpu) -> Sequence[Request]:
        return self._tenants.get(gpu, ())

    def acquire(
        self, requests: Sequence[Request], now: float, near: Iterable[Gpu] = ()
    ) -> list[Grant] | None:
        """Grant all of `requests`, or none and return None. Asking again renews a grant.

        They go close to each other, to their workflows' other grants, and to the GPUs in `near`.
        """
        check_batch(requests, self._grants)
        new = [request for request in requests if request.name not in self._grants]
        workflows = {request.workflow for request in requests} - {None}
        kin = {grant.gpu for grant in self._grants.values() if grant.request.workflow in workflows}
        tenants = {**dict.fromkeys(self._pool.free(), ()), **self._tenants}
        chosen = Packer(tenants, self._interference, self._max_slowdown).choose(new, {*kin, *near})
        if chosen is None:
            return None
        for request in requests:
            if request.name in chosen:
                self._add(Grant(request, chosen[request.name], now + request.lease_s))
            else:
                self._extend(request.name, now)
        return [self._grants[request.name] for request in requests]

    def renew(self, name: str, now: float) -> Grant | None:
        """Extend a lease. Returns None if it has already ended."""
        if name not in self._grants or self._grants[name].expires_at <= now:
            return None
        return self._extend(name, now)

    def release(self, name: str) -> Grant | None:
        grant = self._grants.pop(name, None)
        if grant is not None:
            self._tenants[grant.gpu].remove(grant.request)
            if not self._tenants[grant.gpu]:
                del self._tenants[grant.gpu]
                self._pool.give_back(grant.gpu)
        return grant

    def expire(self, now: float) -> list[Grant]:
        """End the leases that have run out. Nothing else does, so the caller hears of each."""
        return self._end([grant for grant in self._grants.values() if grant.expires_at <= now])

    def evict(self, host: str) -> list[Grant]:
        return self._end([grant for grant in self._grants.values() if grant.gpu.host == host])

    def _add(self, grant: Grant) -> None:
        if grant.gpu not in self._tenants:
            self._pool.take(grant.gpu)
        self._tenants.setdefault(grant.gpu, []).append(grant.request)
        self._grants[grant.request.name] = grant

    def _extend(self, name: str, now: float) -> Grant:
        self._grants[name] = self._grants[name].renewed(now)
        return self._grants[name]

    def _end(self, grants: list[Grant]) -> list[Grant]:
        for grant in grants:
            self.release(grant.request.name)
        return grants
