"""Shares of GPUs, on hosts that the scheduler lends until their last share ends."""

from collections.abc import Collection, Sequence

from hocket.controller.jobs.grants.ledger import Ledger
from hocket.controller.jobs.registry import TooManyError, UnknownJobError
from hocket.planning.placement import NoRoomError
from hocket.planning.sharing.allocator import Allocator, ListPool
from hocket.planning.sharing.model import Gpu, Grant, Request

MAX_SHARES = 10_000


def acquire(
    ledger: Ledger, requests: Sequence[Request], available: Collection[str], now: float
) -> list[Grant]:
    if len(ledger.shares) + len(requests) > MAX_SHARES:
        raise TooManyError(f"the controller holds its limit of {MAX_SHARES:,} shares")
    for more_hosts in ((), list(ledger.lendable(available))):
        allocator = _allocator(ledger, more_hosts)
        if (grants := allocator.acquire(requests, now)) is not None:
            ledger.shares = tuple(allocator.grants.values())
            return grants
    raise NoRoomError("no room for these shares now, on GPUs whose memory the cluster file gives")


def renew(ledger: Ledger, names: Sequence[str], now: float) -> list[Grant]:
    allocator, grants = _allocator(ledger), []
    for name in names:
        if not (grant := allocator.renew(name, now)):
            raise UnknownJobError(f"no share is named {name[:80]!r}: its lease may have ended")
        grants.append(grant)
    ledger.shares = tuple(allocator.grants.values())
    return grants


def release(ledger: Ledger, names: Collection[str]) -> list[Grant]:
    released = [share for share in ledger.shares if share.request.name in names]
    ledger.shares = tuple(share for share in ledger.shares if share.request.name not in names)
    return released


def _allocator(ledger: Ledger, more_hosts: Collection[str] = ()) -> Allocator:
    gpus = {}
    for name in {*more_hosts, *(share.gpu.host for share in ledger.shares)}:
        host = ledger.inventory.hosts[name]
        for index in host.devices:
            gpus[name, index] = Gpu(name, index, host.pool.gpu_type, host.memory_bytes or 0.0)
    # A GPU in use stays as it was granted, even if the cluster file has changed since.
    gpus |= {(share.gpu.host, share.gpu.index): share.gpu for share in ledger.shares}
    return Allocator(ListPool(gpus.values()), ledger.inventory.interference, grants=ledger.shares)
