"""Servers: their GPUs, the NICs that training uses, and the interconnect between the GPUs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from hocket.formats.schema import Name, Rate, Schema

MAX_GPUS_PER_SERVER = 1024


class _Inside(Schema):
    gpu: Name | None = None
    interconnect_rate: Rate | None = None


class ServerEntry(_Inside):
    """What a fabric file says of a server. With no `gpus`, it has one for each back-end NIC."""

    gpus: Annotated[int, Field(ge=0, le=MAX_GPUS_PER_SERVER)] | None = None


class EveryServer(_Inside):
    """The keys by which a generator, or the user of another tool's file, describes all servers."""

    gpus_per_server: Annotated[int, Field(ge=1, le=MAX_GPUS_PER_SERVER)] | None = None

    def server_keys(self) -> dict[str, Any]:
        """Those that are given, as the keys of a `ServerEntry`."""
        keys = self.model_dump(include=set(_Inside.model_fields), exclude_none=True)
        return keys | ({"gpus": self.gpus_per_server} if self.gpus_per_server else {})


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
    servers, unsaid = {}, ServerEntry()
    for name, all_nics in nics_by_server.items():
        nics = tuple(nic for nic in all_nics if nic in back_end)
        others = tuple(nic for nic in all_nics if nic not in back_end)
        inside = hardware.get(name, unsaid)
        gpus = len(nics) if inside.gpus is None else inside.gpus
        if nics and gpus:
            servers[name] = Server(
                gpus,
                sum(back_end[nic] for nic in nics),
                inside.interconnect_rate,
                nvlink_gpus=gpus,
                name=name,
                nics=nics,
                nvlink_domain=name,
                gpu_type=inside.gpu,
                other_nics=others,
            )
    return servers
