"""A tenant: steady traffic between two hosts, of which no agent speaks."""

import asyncio
from contextlib import closing, suppress

from hocket.emulation.network.emulated import Network
from hocket.emulation.workloads.streams import Stream
from hocket.simulation.faults import Tenant

_TRANSFER_S = 60
_RECONNECT_S = 1.0


async def keep_sending(network: Network, tenant: Tenant) -> None:
    """Send until cancelled, over a new connection whenever one is cut off."""
    while True:
        with (
            suppress(OSError),
            closing(await asyncio.to_thread(Stream, network, tenant.src, tenant.dst)) as stream,
        ):
            stream.limit(tenant.rate_bps)
            while True:
                await stream.carry(tenant.rate_bps / 8 * _TRANSFER_S)
        await asyncio.sleep(_RECONNECT_S)
