"""Standing in for the controller for a moment, for commands that work on the switches directly."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from hocket.controller.configuration import switch_tls_context
from hocket.controller.forwarding.openflow.connection import Connection
from hocket.controller.forwarding.openflow.listener import SwitchListener
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.controller.settings import Settings
from hocket.controller.tasks import wait_for_event
from hocket.formats.errors import InputError

_MOST_SWITCHES = 16_384


@asynccontextmanager
async def one_shot_session(
    settings: Settings, wait_s: float, awaited: Collection[int] = ()
) -> AsyncIterator[dict[int, Switch]]:
    """Give the switches that connect within `wait_s`, by datapath id, with their tables read.

    The wait ends early once all of `awaited` have come, if any are named.
    """
    switches: dict[int, Switch] = {}
    repeated: list[str] = []
    all_came = asyncio.Event()

    async def attend(connection: Connection) -> None:
        dpid = await connection.datapath_id()
        if connection.certified_ids and dpid not in connection.certified_ids:
            return
        switch = Switch(connection, dpid)
        await switch.read_make()
        await switch.read_ports()
        await switch.read_table()
        if (first := switches.setdefault(dpid, switch)) is not switch:
            repeated.append(f"{first.connection.peer} and {connection.peer} both have {dpid:#x}")
        if awaited and all(each in switches for each in awaited):
            all_came.set()
        await connection.closed.wait()
        if first is switch:
            del switches[dpid]

    listener = SwitchListener(settings.openflow, switch_tls_context(settings), _MOST_SWITCHES)
    async with listener.listening():
        listener.hand_over(lambda: True, attend)
        await wait_for_event(all_came, wait_s)
        if repeated:
            raise InputError(f"datapath ids must differ, but the switches at {repeated[0]}")
        yield dict(switches)
