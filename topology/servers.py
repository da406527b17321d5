"""Servers: their GPUs, the NICs that training uses, and the interconnect between the GPUs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hocket.formats.errors import FieldError
from hocket.topology.nvlink import domains_of
from hocket.topology.server_entries import ServerEntry


@dataclass(frozen=True)
class ServerShape:
    """The figures of a server on which a job's speed depends.

    `network_bps` is the sum of its back-end NICs, and `interconnect_bps` is one GPU's rate over
    NVLink. Both are line rates in one direction. `nvlink_gpus` counts the GPUs of its NVLink
    domain, which may span servers. Where the last two are not known, the GPU type's are used.
    """

    gpus: int
    network_bps: float
    interconnect_bps: float | None = None
    nvlink_gpus: int | None = None


@dataclass(frozen=True, kw_only=True)
class Server(ServerShape):
    """One machine with GPUs. A rank is one of its GPUs.

    `nics` are its hosts on the back end, in rail order, and `other_nics` are those on a front-end
    or storage network. `gpu_nics` has the NICs beside each GPU, or is empty where that is not
    known. Servers with the same `nvlink_domain` reach each other off the fabric.
    """

    name: str
    nics: tuple[str, ...]
    nvlink_domain: str
    gpu_type: str | None = None
    other_nics: tuple[str, ...] = ()
    gpu_nics: tuple[tuple[str, ...], ...] = ()

    @property
    def shape(self) -> ServerShape:
        """Its figures alone, which are equal for servers of one kind."""
        return ServerShape(self.gpus, self.network_bps, self.interconnect_bps, self.nvlink_gpus)

    @cached_property
    def rank_hosts(self) -> tuple[str, ...]:
        """The nearest NIC of each GPU. GPUs share one where there are fewer NICs."""
        return tuple(self.nics_of(gpu)[0] for gpu in range(self.gpus))

    @property
    def is_pairing_assumed(self) -> bool:
        """Whether it matters which NIC is beside which GPU, and the fabric does not say."""
        return not self.gpu_nics and self.gpus > 1 and len(self.nics) > 1

    def gpus_at(self, nic: str) -> tuple[int, ...]:
        """The GPUs whose nearest NIC this is."""
        return tuple(gpu for gpu, nearest in enumerate(self.rank_hosts) if nearest == nic)

    def nics_of(self, gpu: int) -> tuple[str, ...]:
        """The NICs beside one GPU. Where they are not known, GPUs and NICs pair up in order."""
        if self.gpu_nics:
            return self.gpu_nics[gpu]
        first, end = (index * len(self.nics) // self.gpus for index in (gpu, gpu + 1))
        return self.nics[first : max(end, first + 1)]


class Attachment(NamedTuple):
    """The networks that a NIC's ports lie on, and the sum of their rates."""

    networks: frozenset[int]
    rate_bps: float


def front_end_networks(servers: Iterable[Sequence[Attachment]]) -> set[int]:
    """The networks that training does not use, judged by the servers that are on several.

    Rails and planes are alike: a server has as many NICs on each, at one rate. So its networks are
    grouped by those two figures, and the group that carries the most in all is its back end.
    """
    votes: Counter[int] = Counter()
    for nics in servers:
        rates_on: defaultdict[frozenset[int], list[float]] = defaultdict(list)
        for networks, rate_bps in nics:
            rates_on[networks].append(rate_bps)
        if len(rates_on) < 2:
            continue
        kind_of = {networks: (max(rates), len(rates)) for networks, rates in rates_on.items()}
        alike = Counter(kind_of.values())
        back_end = max(alike, key=lambda kind: (kind[0] * kind[1] * alike[kind], kind))
        for networks, kind in kind_of.items():
            for network in networks:
                votes[network] += 1 if kind == back_end else -1
    return {network for network, lead in votes.items() if lead < 0}


def servers_of(
    nics_by_server: Mapping[str, Sequence[str]],
    back_end: Mapping[str, float],
    hardware: Mapping[str, ServerEntry],
) -> dict[str, Server]:
    """The machines that can train: those with a NIC on the back end, and GPUs.

    `back_end` has the rate of each NIC on it.
    """
    nics = {name: [nic for nic in own if nic in back_end] for name, own in nics_by_server.items()}
    unsaid, gpus = ServerEntry(), {}
    for name, own in nics.items():
        entry = hardware.get(name, unsaid)
        if own and entry.gpus != 0:
            gpus[name] = entry.gpus or len(entry.gpu_nics or own)
    domains, domain_gpus = domains_of(gpus, hardware), Counter[str]()
    for name, count in gpus.items():
        domain_gpus[domains[name]] += count
    servers = {}
    for name, count in gpus.items():
        entry = hardware.get(name, unsaid)
        servers[name] = Server(
            gpus=count,
            network_bps=sum(back_end[nic] for nic in nics[name]),
            interconnect_bps=entry.interconnect_rate,
            nvlink_gpus=domain_gpus[domains[name]],
            name=name,
            nics=tuple(nics[name]),
            nvlink_domain=domains[name],
            gpu_type=entry.gpu,
            other_nics=tuple(nic for nic in nics_by_server[name] if nic not in back_end),
            gpu_nics=_paired(name, count, nics[name], entry.gpu_nics) if entry.gpu_nics else (),
        )
    return servers


def _paired(
    server: str, gpus: int, nics: Sequence[str], written: Sequence[str]
) -> tuple[tuple[str, ...], ...]:
    """The NICs of each GPU, from an item of `gpu_nics` such as `mlx5_2` or `mlx5_2+mlx5_3`."""

    def named(ending: str) -> str:
        whole = re.compile(rf"(?<![^\W_]){re.escape(ending)}$")
        found = [ending] if ending in nics else list(filter(whole.search, nics))
        if len(found) != 1:
            cause = f"{ending!r} must name one back-end NIC of {server!r}: {', '.join(nics)}"
            raise FieldError((), f"`gpu_nics`: {cause}")
        return found[0]

    if len(written) != gpus:
        raise FieldError((), f"`gpu_nics` has {len(written)} items, but {server!r} has {gpus} GPUs")
    return tuple(tuple(map(named, each.split("+"))) for each in written)
