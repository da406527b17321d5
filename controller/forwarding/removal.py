"""Taking every rule and group of Hocket's off the switches."""

from contextlib import suppress

from hocket.controller.forwarding.openflow.one_shot import one_shot_session
from hocket.controller.forwarding.openflow.rules import CONTROLLER_PORT, Priority, output
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.controller.settings import Settings
from hocket.controller.tasks import all_of
from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric
from hocket.topology.readers.survey import some_of


async def remove_rules(
    fabric: Fabric, settings: Settings, wait_s: float, base_layer_too: bool
) -> dict[str, int]:
    """Return the rules removed from each switch that, read again, holds none of Hocket's."""
    names = {switch.dpid: name for name, switch in fabric.switches.items()}
    removed: dict[str, int] = {}

    async def clear(name: str, switch: Switch) -> None:
        with suppress(ConnectionError):
            count = len(switch.rules)
            await switch.remove(sorted(switch.rules, key=lambda key: key.priority))
            await switch.read_table()
            await switch.remove_unused_groups()
            if not switch.rules:
                removed[name] = count

    async with one_shot_session(settings, wait_s, names) as connected:
        switches = {name: connected[dpid] for dpid, name in names.items() if dpid in connected}
        owned = [name for name, switch in switches.items() if _has_base_layer(switch)]
        if owned and not base_layer_too:
            raise InputError(
                f"nothing was removed: {some_of(owned)} forward by Hocket's base layer, and would "
                "stop forwarding without it. If that is meant, give --base-layer-too"
            )
        await all_of(*map(clear, switches, switches.values()))
    return removed


def _has_base_layer(switch: Switch) -> bool:
    forwarding = (key for key, action in switch.rules.items() if action != output(CONTROLLER_PORT))
    return any(key.priority < Priority.COUNTED for key in forwarding)
