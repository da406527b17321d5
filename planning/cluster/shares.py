"""Shares of GPUs, on nodes that the scheduler lends until their last share ends."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from hocket.formats.errors import InputError
from hocket.planning.cluster.events import Event, SharesAsked, SharesRenewed
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.placement import NoRoomError
from hocket.planning.sharing.allocator import Allocator, check_batch
from hocket.planning.sharing.model import Gpu, Grant

MAX_SHARES = 10_000


class LeaseEndedError(InputError):
    """A share cannot be renewed, because it is no longer held."""


def acquire(
    ledger: Ledger, asked: SharesAsked, usable: Mapping[str, str], now: float
) -> tuple[Grant, ...]:
    if len(ledger.shares.keys() | {need.name for need in asked.needs}) > MAX_SHARES:
        raise NoRoomError(f"the controller holds its limit of {MAX_SHARES:,} shares")
    lendable = list(ledger.lendable(usable))
    choices = [(lendable, asked.likely)] * bool(asked.likely) + [([], None), (lendable, None)]
    for more_nodes, among in choices:
        allocator = _allocator(ledger, more_nodes)
        if (grants := allocator.acquire(asked.needs, now, among=among)) is not None:
            ledger.shares = allocator.grants
            return tuple(grants)
    raise NoRoomError("no room for these shares now, on GPUs whose memory the cluster file gives")


def with_likely_gpus(
    ledger: Ledger, asked: SharesAsked, usable: Mapping[str, str], now: float
) -> SharesAsked:
    """The request, with the GPUs that it would be given now."""
    ledger = replace(ledger)
    end_lapsed(ledger, usable, now)
    return replace(
        asked, likely=frozenset(each.gpu for each in acquire(ledger, asked, usable, now))
    )


def only_renewed(ledger: Ledger, event: Event, now: float) -> Sequence[str] | None:
    """The shares that an event renews, if that is all it does. Asking again also renews."""
    if isinstance(event, SharesAsked):
        check_batch(event.needs, {})
        held = [_live(ledger, need.name, now) for need in event.needs]
        is_repeat = [share and share.request for share in held] == list(event.needs)
        return [need.name for need in event.needs] if is_repeat else None
    return event.names if isinstance(event, SharesRenewed) else None


def renew(ledger: Ledger, names: Sequence[str], now: float) -> tuple[Grant, ...]:
    renewed = {}
    for name in names:
        if not (share := _live(ledger, name, now)):
            raise LeaseEndedError(f"no share is named {name[:80]!r}: its lease may have ended")
        renewed[name] = share.renewed(now)
    ledger.shares = {**ledger.shares, **renewed}
    return tuple(renewed[name] for name in names)


def release(ledger: Ledger, names: Collection[str]) -> tuple[Grant, ...]:
    released = tuple(share for name, share in ledger.shares.items() if name in names)
    ledger.shares = {name: share for name, share in ledger.shares.items() if name not in names}
    return released


def end_lapsed(ledger: Ledger, usable: Collection[str], now: float) -> None:
    """End the shares whose leases have run out, or whose GPUs are gone."""
    nodes = ledger.inventory.nodes
    ledger.shares = {
        name: share
        for name, share in ledger.shares.items()
        if share.expires_at > now
        and share.gpu.host in usable
        and share.gpu.index in nodes[share.gpu.host].devices
    }


def _live(ledger: Ledger, name: str, now: float) -> Grant | None:
    share = ledger.shares.get(name)
    return share if share and share.expires_at > now else None


def _allocator(ledger: Ledger, more_nodes: Collection[str]) -> Allocator:
    held, gpus = ledger.shares.values(), {}
    for name in {*more_nodes, *(share.gpu.host for share in held)}:
        node = ledger.inventory.nodes[name]
        for index in node.devices:
            gpus[name, index] = Gpu(name, index, node.pool.gpu_type, node.memory_bytes or 0.0)
    # A GPU in use stays as it was granted, even if the cluster file has changed since.
    gpus |= {(share.gpu.host, share.gpu.index): share.gpu for share in held}
    return Allocator(gpus.values(), ledger.inventory.interference, grants=held)
