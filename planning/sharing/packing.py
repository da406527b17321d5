"""Choosing a GPU for each request. Nothing here changes any state."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from hocket.planning.sharing.interference import Interference
from hocket.planning.sharing.model import MAX_CLIENTS, Gpu, Request

Tenants = Mapping[Gpu, Sequence[Request]]


def has_room(gpu: Gpu, tenants: Sequence[Request]) -> bool:
    return (
        len(tenants) <= MAX_CLIENTS
        and sum(tenant.percent for tenant in tenants) <= 100
        and sum(tenant.memory_bytes for tenant in tenants) <= gpu.memory_bytes
    )


def slowdowns(interference: Interference, gpu: Gpu, tenants: Sequence[Request]) -> list[float]:
    names = [tenant.workload for tenant in tenants]
    return [
        interference.slowdown(gpu.kind, name, names[:index] + names[index + 1 :])
        for index, name in enumerate(names)
    ]


@dataclass(frozen=True)
class Packer:
    """`tenants` has every GPU that may be used; those with none would be taken from the pool."""

    tenants: Tenants
    interference: Interference
    max_slowdown: float

    def choose(self, requests: Sequence[Request], near: Collection[Gpu]) -> dict[str, Gpu] | None:
        """A GPU for every request, on one host if one can hold them all."""
        largest_first = sorted(requests, key=lambda r: (-r.memory_bytes, -r.percent, r.name))
        if len(requests) > 1:
            by_host = defaultdict(list)
            for gpu in self.tenants:
                by_host[gpu.host].append(gpu)
            near_hosts = {gpu.host for gpu in near}
            together = []
            for host, gpus in by_host.items():
                if chosen := self._fill(largest_first, gpus, near):
                    opened = len({gpu for gpu in chosen.values() if not self.tenants[gpu]})
                    idle = sum(not self.tenants[gpu] for gpu in gpus)
                    together.append((host not in near_hosts, opened, idle, host, chosen))
            if together:
                return min(together)[-1]
        return self._fill(largest_first, self.tenants, near)

    def _fill(
        self, requests: Sequence[Request], gpus: Iterable[Gpu], near: Collection[Gpu]
    ) -> dict[str, Gpu] | None:
        tenants = {gpu: self.tenants[gpu] for gpu in gpus}
        chosen: dict[str, Gpu] = {}
        for request in requests:
            gpu = self._best(request, tenants, {*near, *chosen.values()})
            if gpu is None:
                return None
            tenants[gpu] = (*tenants[gpu], request)
            chosen[request.name] = gpu
        return chosen

    def _best(self, request: Request, tenants: Tenants, near: set[Gpu]) -> Gpu | None:
        near_hosts = {gpu.host for gpu in near}
        idle = Counter(gpu.host for gpu, present in tenants.items() if not present)
        ranked = []
        # A host's idle GPUs of one type are alike, so one stands for them all.
        first_idle = {
            (gpu.host, gpu.kind, gpu.memory_bytes): (gpu, present)
            for gpu, present in reversed(list(tenants.items()))
            if not present and gpu not in near
        }
        distinct = [(gpu, present) for gpu, present in tenants.items() if present or gpu in near]
        for gpu, present in [*distinct, *first_idle.values()]:
            together = (*present, request)
            if not request.suits(gpu) or not has_room(gpu, together):
                continue
            after = slowdowns(self.interference, gpu, together)
            if max(after) > self.max_slowdown:
                continue
            harm = sum(after) - sum(slowdowns(self.interference, gpu, present))
            free_bytes = gpu.memory_bytes - sum(tenant.memory_bytes for tenant in together)
            # A new GPU comes from the fullest host, which leaves whole hosts for training jobs.
            closeness = gpu.host not in near_hosts, not present, gpu not in near
            ranked.append((closeness, harm, free_bytes, idle[gpu.host], gpu))
        return min(ranked)[-1] if ranked else None
