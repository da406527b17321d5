"""Brings the switches to the desired tables, in an order that keeps packets flowing.

It looks at a switch's whole table only when that has been read anew. Otherwise it looks only at the
rules that have changed, and at those that it has not yet been able to put right.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Protocol

from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.rules import Action, Priority, RuleKey, Table
from hocket.controller.forwarding.openflow.tables import DesiredTables
from hocket.controller.tasks import gently
from hocket.diagnosis.incidents import Incident

GRACE_S = 1.0
"""How long an old path's rules stay, for the packets still on it."""
RETRY_S = 10.0
"""How long until a rule that a switch refused is tried again."""
PATIENCE_S = 0.5
"""How long the others wait for a switch that does not answer."""

_FIRST_OF_PAIRS = int(Priority.COUNTED)


class Device(Protocol):
    """A connected switch whose table has been read whole."""

    rules: Table
    """Hocket's rules that it is known to hold. A reading that differs makes a new dictionary."""

    async def write(self, rules: Table) -> dict[RuleKey, str]:
        """Returns why it refused each rule that it did. Raises ConnectionError if it has gone."""

    async def remove(self, keys: Collection[RuleKey]) -> None: ...


@dataclass
class _Difference:
    """How the rules that one switch holds differ from its desired table."""

    installed: Table
    base: Table = field(default_factory=dict)
    """The rules of the base layer that it lacks."""
    pairs: Table = field(default_factory=dict)
    """The rules for pairs of hosts that it lacks."""
    leftovers: dict[RuleKey, float | None] = field(default_factory=dict)
    """The rules that it should not hold, and when their grace ends, once that has begun."""


@dataclass(eq=False)
class Reconciler:
    _layout: ForwardingLayout
    _desired: DesiredTables
    _devices: Mapping[str, Device]
    _wake: Callable[[], None]
    """It is called when another pass is worth making."""

    def __post_init__(self) -> None:
        self._differences: dict[str, _Difference] = {}
        self._working: dict[str, asyncio.Task[None]] = {}
        self._refused: dict[tuple[str, RuleKey], tuple[Action, float, str]] = {}

    async def write_base_layer(self, now: float) -> None:
        """Write what the switches lack of the base layer, downstream first."""
        tables = self._desired.tables
        self._refused = {
            (switch, key): (action, retry_at, why)
            for (switch, key), (action, retry_at, why) in self._refused.items()
            if now < retry_at and tables[switch].get(key) is action
        }
        self._take_changes()
        for switch in self._differences.keys() - self._devices.keys():
            del self._differences[switch]
        unread = [switch for switch in self._devices if not self._is_known(switch)]
        async for switch in gently(unread):
            if device := self._devices.get(switch):
                self._differences[switch] = _Difference(device.rules)
                self._compare(switch, tables[switch] | device.rules)
        await self._write_in_stages(attrgetter("base"), now)

    async def write_pins(self, now: float, after_failure: bool = False) -> None:
        """Write the rules for pairs of hosts, downstream first, and remove what is left over."""
        self._take_changes()
        if after_failure:  # An old rule may lead into the dead link, so none gets any grace.
            await self._remove_leftovers(now, grace_s=0.0)
        await self._write_in_stages(attrgetter("pairs"), now)
        await self._remove_leftovers(now, GRACE_S)

    def next_due(self) -> float | None:
        """When a pass has work again, though nothing changes."""
        retries = (retry_at for _, retry_at, _ in self._refused.values())
        graces = (
            until
            for switch, difference in self._differences.items()
            if difference.leftovers and self._is_free(switch)
            for until in difference.leftovers.values()
            if until is not None
        )
        return min((*graces, *retries), default=None)

    def has_base_layer(self, switch: str) -> bool:
        return self._is_known(switch) and not self._differences[switch].base

    def in_sync(self, switch: str) -> bool:
        return self.has_base_layer(switch) and not self._differences[switch].pairs

    def unsettled_pins(self) -> Iterator[RuleKey]:
        """The rules of pins that a switch lacks, or still holds where they could mislead."""
        for difference in self._differences.values():
            if difference.pairs or difference.leftovers:
                misleading = (key for key, until in difference.leftovers.items() if until is None)
                yield from (
                    k for k in (*difference.pairs, *misleading) if k.priority >= Priority.PAIR
                )

    def incidents(self) -> Iterator[Incident]:
        reasons = {switch: why for (switch, _), (_, _, why) in self._refused.items()}
        for switch, why in reasons.items():
            yield Incident.of_switch("rule_refused", switch, f"refused a rule: {why}")

    def _is_known(self, switch: str) -> bool:
        device, difference = self._devices.get(switch), self._differences.get(switch)
        return (
            device is not None and difference is not None and difference.installed is device.rules
        )

    def _is_free(self, switch: str) -> bool:
        return self._is_known(switch) and switch not in self._working

    def _take_changes(self) -> None:
        for switch, keys in self._desired.take_changes().items():
            self._compare(switch, keys)

    def _compare(self, switch: str, keys: Iterable[RuleKey]) -> None:
        if (difference := self._differences.get(switch)) is None:
            return
        wanted, held = self._desired.tables[switch].get, difference.installed.get
        base, pairs, leftovers = difference.base, difference.pairs, difference.leftovers
        for key in keys:
            action, lacking = wanted(key), base if key.priority < _FIRST_OF_PAIRS else pairs
            if action is held(key):
                lacking.pop(key, None)
            elif action is None:
                lacking.pop(key, None)
                leftovers.setdefault(key)
                continue
            else:
                lacking[key] = action
            if leftovers:
                leftovers.pop(key, None)

    async def _write_in_stages(self, lacking: Callable[[_Difference], Table], now: float) -> None:
        layout = self._layout
        stages: defaultdict[int, defaultdict[str, Table]] = defaultdict(lambda: defaultdict(dict))
        behind = [(switch, lacking(d)) for switch, d in self._differences.items() if lacking(d)]
        async for switch, rules in gently(behind):
            stranded = self._desired.stranded[switch]
            stage_of = {action: layout.stage(switch, action) for action in {*rules.values()}}
            tables = {stage: stages[stage][switch] for stage in {*stage_of.values()}}
            for key, action in rules.items():
                tables[stage_of[action]][key] = action
            for key in stranded & rules.keys():
                stages[layout.last_stage][switch][key] = tables[stage_of[rules[key]]].pop(key)
        for stage, changes in sorted(stages.items()):
            abandoned = self._abandoned()
            await self._on_each(
                {
                    switch: partial(self._write, switch, rules, stage, abandoned, now)
                    for switch, rules in changes.items()
                    if rules and self._is_free(switch)
                }
            )

    def _abandoned(self) -> set[RuleKey]:
        """The rules of pins that are left to the base layer, because a switch refused one."""
        pin_of = self._desired.pin_of
        return {hop.key for _, key in self._refused for hop in pin_of(key)}

    def _is_ready(self, switch: str, key: RuleKey, stage: int, abandoned: set[RuleKey]) -> bool:
        if key in abandoned or (switch, key) in self._refused:
            return False
        return all(
            ahead in self._devices and self._devices[ahead].rules.get(its_key) is action
            for ahead, its_key, action in self._desired.pin_of(key)
            if ahead != switch and self._layout.stage(ahead, action) < stage
        )

    async def _write(
        self, switch: str, rules: Table, stage: int, abandoned: set[RuleKey], now: float
    ) -> None:
        # An exception goes in before the rule that it is an exception to.
        keys = sorted(rules, key=attrgetter("priority"), reverse=True)
        if self._refused or keys[0].priority >= Priority.PAIR:
            keys = [key for key in keys if self._is_ready(switch, key, stage, abandoned)]
        ready = dict(zip(keys, map(rules.__getitem__, keys), strict=True))
        if ready and (device := self._devices.get(switch)):
            for key, why in (await device.write(ready)).items():
                self._refused[switch, key] = (rules[key], now + RETRY_S, why)
            self._compare(switch, keys)
            if (difference := self._differences.get(switch)) and difference.leftovers:
                # An older rule for one of these pairs now stands in the way, so its grace is over.
                pairs = {key.pair for key in keys}
                difference.leftovers |= {k: None for k in difference.leftovers if k.pair in pairs}

    async def _remove_leftovers(self, now: float, grace_s: float) -> None:
        pin_of = self._desired.pin_of
        abandoned: defaultdict[str, list[RuleKey]] = defaultdict(list)
        for switch, key in {hop[:2] for _, one in self._refused for hop in pin_of(one)}:
            abandoned[switch].append(key)
        removals = {}
        for switch, difference in self._differences.items():
            suspects = [*difference.pairs, *abandoned.get(switch, ())]
            if (suspects or difference.leftovers) and self._is_free(switch):
                # A pin that could not be moved would keep its flow on the old path.
                keys = {k: None for k in suspects if k in difference.installed and pin_of(k)}
                keys |= dict.fromkeys(self._due_leftovers(switch, difference, now, grace_s))
                if keys:
                    removals[switch] = partial(self._remove, switch, list(keys))
        await self._on_each(removals)

    def _due_leftovers(
        self, switch: str, difference: _Difference, now: float, grace_s: float
    ) -> list[RuleKey]:
        """A rule gets no grace where it would take traffic that is still to come."""
        leftovers, pins = difference.leftovers, self._desired.pin_of
        if not grace_s or switch in self._layout.fabric.hosts_at:
            due = list(leftovers)
        else:
            for key in [key for key, until in leftovers.items() if until is None]:
                if all(hop.switch != switch for hop in pins(key)):
                    leftovers[key] = now + grace_s
            due = [key for key, until in leftovers.items() if until is None or until <= now]
        # A rule goes before the exceptions to it.
        return sorted(due, key=attrgetter("priority"))

    async def _remove(self, switch: str, keys: list[RuleKey]) -> None:
        if device := self._devices.get(switch):
            try:
                await device.remove(keys)
            finally:
                self._compare(switch, keys)

    async def _on_each(self, work: Mapping[str, Callable[[], Awaitable[None]]]) -> None:
        """Run at once, and leave behind the switches that have stopped answering."""

        async def attend(switch: str, task: Callable[[], Awaitable[None]]) -> None:
            try:
                await task()
            except ConnectionError:
                pass  # It is read again when it reconnects.
            finally:
                del self._working[switch]

        waiting = set()
        async for switch, task in gently(work.items()):
            self._working[switch] = started = asyncio.create_task(attend(switch, task))
            waiting.add(started)
        while waiting:
            done, waiting = await asyncio.wait(waiting, timeout=PATIENCE_S)
            for finished in done:
                finished.result()
            if not done:
                break
        for straggler in waiting:
            straggler.add_done_callback(lambda _: self._wake())
