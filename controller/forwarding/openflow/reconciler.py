"""Brings the switches to the desired tables, in an order that keeps packets flowing."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Coroutine, Mapping
from typing import Any, Protocol

from hocket.controller.forwarding.openflow.compiler import Desired
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.rules import Action, RuleKey, Table
from hocket.routing.plan import Flow

GRACE_S = 1.0
"""How long an old path's rules stay, for the packets still on it."""
RETRY_S = 10.0
"""How long until a rule that a switch refused is tried again."""
PATIENCE_S = 0.5
"""How long the others wait for a switch that does not answer."""


class Device(Protocol):
    """A connected switch whose table has been read whole."""

    rules: Table
    """Hocket's rules that it is known to hold."""

    async def write(self, rules: Table) -> dict[RuleKey, str]:
        """Returns why it refused each rule that it did. Raises ConnectionError if it has gone."""

    async def remove(self, keys: Collection[RuleKey]) -> None: ...


class Reconciler:
    def __init__(
        self, layout: ForwardingLayout, devices: Mapping[str, Device], wake: asyncio.Event
    ) -> None:
        """`wake` is set when another pass is worth making."""
        self._layout = layout
        self._devices = devices
        self._wake = wake
        self._down: frozenset[int] | None = None
        self._working: dict[str, asyncio.Task[None]] = {}
        self._stale_until: dict[tuple[str, RuleKey], float] = {}
        self._refused: dict[tuple[str, RuleKey, Action], tuple[float, str]] = {}

    async def converge(self, desired: Desired, now: float) -> None:
        """One pass: write what is missing, downstream first, then remove what is left over."""
        self._refused = {
            (switch, key, action): (retry_at, why)
            for (switch, key, action), (retry_at, why) in self._refused.items()
            if now < retry_at and desired.tables[switch].get(key) == action
        }
        stages: defaultdict[int, defaultdict[str, Table]] = defaultdict(lambda: defaultdict(dict))
        for switch in list(self._devices):
            missing = self._missing(switch, desired)
            stage_of = {
                action: self._layout.stage(switch, action) for action in {*missing.values()}
            }
            for key, action in missing.items():
                stranded = (switch, key) in desired.base.stranded
                stage = self._layout.last_stage if stranded else stage_of[action]
                stages[stage][switch][key] = action
        for stage, changes in sorted(stages.items()):
            await self._on_each(
                {
                    switch: self._write(switch, ready, now)
                    for switch, rules in changes.items()
                    if self._is_free(switch)
                    and (ready := self._ready(switch, rules, stage, desired))
                }
            )
        await self._remove_leftovers(desired, now)

    def next_due(self) -> float | None:
        """When a pass has work again, though nothing changes."""
        retries = (retry_at for retry_at, _ in self._refused.values())
        return min((*self._stale_until.values(), *retries), default=None)

    def in_sync(self, switch: str, desired: Desired) -> bool:
        return switch in self._devices and not self._missing(switch, desired)

    def holds(self, flow: Flow, desired: Desired) -> bool:
        """Whether the switches have confirmed all of a flow's rules."""
        pin = desired.pins.get(flow)
        return pin is None or all(self._has(*hop) for hop in pin.hops)

    def alarms(self) -> list[str]:
        reasons = {switch: why for (switch, _, _), (_, why) in self._refused.items()}
        return [f"{switch} refused a rule: {why}" for switch, why in reasons.items()]

    def _has(self, switch: str, key: RuleKey, action: Action) -> bool:
        return switch in self._devices and self._devices[switch].rules.get(key) == action

    def _is_free(self, switch: str) -> bool:
        return switch in self._devices and switch not in self._working

    def _missing(self, switch: str, desired: Desired) -> Table:
        installed, table = self._devices[switch].rules, desired.tables[switch]
        if installed == table:
            return {}
        return {key: action for key, action in table.items() if installed.get(key) != action}

    def _abandoned(self, desired: Desired) -> set[Flow]:
        """Flows left to the base layer, because a switch on their path refused its rule."""
        return {desired.owners[key] for _, key, _ in self._refused if key in desired.owners}

    def _ready(self, switch: str, rules: Table, stage: int, desired: Desired) -> Table:
        abandoned = self._abandoned(desired)

        def is_ready(key: RuleKey, action: Action) -> bool:
            flow = desired.owners.get(key)
            if flow is None:
                return not self._refused or (switch, key, action) not in self._refused
            return flow not in abandoned and all(
                self._has(*hop)
                for hop in desired.pins[flow].hops
                if self._layout.stage(hop.switch, hop.action) < stage
            )

        # An exception goes in before the rule that it is an exception to.
        ordered = sorted(rules.items(), key=lambda rule: -rule[0].priority)
        return {key: action for key, action in ordered if is_ready(key, action)}

    async def _write(self, switch: str, rules: Table, now: float) -> None:
        if device := self._devices.get(switch):
            for key, why in (await device.write(rules)).items():
                self._refused[switch, key, rules[key]] = (now + RETRY_S, why)

    async def _remove_leftovers(self, desired: Desired, now: float) -> None:
        # After a failure an old rule may lead into the dead link, so none gets any grace.
        down = desired.base.paths.fabric.down
        hurry, self._down = down != self._down, down
        abandoned = {
            hop[:2] for flow in self._abandoned(desired) for hop in desired.pins[flow].hops
        }
        stale_until, removals = {}, {}
        for switch in filter(self._is_free, list(self._devices)):
            device, table = self._devices[switch], desired.tables[switch]
            if not abandoned and device.rules == table:
                continue
            pairs_here = {key.pair for key in table if key in desired.owners}
            keys = []
            for key, action in device.rules.items():
                if key in table:
                    # A pin that could not be moved would keep its flow on the old path.
                    if key in desired.owners and (
                        action != table[key] or (switch, key) in abandoned
                    ):
                        keys.append(key)
                    continue
                until = self._stale_until.get((switch, key), now + GRACE_S)
                in_the_way = switch in self._layout.fabric.hosts_at or key.pair in pairs_here
                if hurry or in_the_way or now >= until:
                    keys.append(key)
                else:
                    stale_until[switch, key] = until
            if keys:
                removals[switch] = device.remove(keys)
        self._stale_until = stale_until
        await self._on_each(removals)

    async def _on_each(self, work: Mapping[str, Coroutine[Any, Any, None]]) -> None:
        """Run at once, and leave behind the switches that have stopped answering."""

        async def attend(switch: str, task: Coroutine[Any, Any, None]) -> None:
            try:
                await task
            except ConnectionError:
                pass  # It is read again when it reconnects.
            finally:
                del self._working[switch]

        for switch, task in work.items():
            self._working[switch] = asyncio.create_task(attend(switch, task))
        waiting = {self._working[switch] for switch in work}
        while waiting:
            done, waiting = await asyncio.wait(waiting, timeout=PATIENCE_S)
            for finished in done:
                finished.result()
            if not done:
                break
        for straggler in waiting:
            straggler.add_done_callback(lambda _: self._wake.set())
