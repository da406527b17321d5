"""Every switch's desired table, and a record of what has changed in it."""

from collections.abc import Iterable

from hocket.controller.forwarding.openflow.pins import Hop
from hocket.controller.forwarding.openflow.rules import Pinned, Priority, RuleKey, Table


class DesiredTables:
    """The compiler writes these, and the reconciler takes their changes."""

    def __init__(self, switches: Iterable[str]) -> None:
        self.tables: dict[str, Table] = {switch: {} for switch in switches}
        self.stranded: dict[str, set[RuleKey]] = {switch: set() for switch in self.tables}
        """The rules for destinations that their switch has no way to."""
        self.pins: dict[Pinned, tuple[Hop, ...]] = {}
        self._changes: dict[str, list[RuleKey]] = {}

    def replace(self, switch: str, before: Table, after: Table) -> None:
        """Put the rules `after` in place of the rules `before`, in one switch's table."""
        table = self.tables[switch]
        changed = [key for key, action in after.items() if table.get(key) is not action]
        table.update(after)
        for key in before:
            if key not in after:
                del table[key]
                changed.append(key)
        if changed:
            self._changes.setdefault(switch, []).extend(changed)

    def replace_hops(self, before: tuple[Hop, ...], after: tuple[Hop, ...]) -> None:
        for switch, key, _ in before:
            del self.tables[switch][key]
        for switch, key, action in after:
            self.tables[switch][key] = action
        for switch, key, _ in (*before, *after):
            self._changes.setdefault(switch, []).append(key)

    def replace_pin(self, before: tuple[Hop, ...], after: tuple[Hop, ...]) -> None:
        """Replace all the pins of one pair of hosts. Those that stay as they are cost no write."""
        if before == after:
            return
        old, new = _by_pin(before), _by_pin(after)
        for pinned in old | new:
            if old.get(pinned) != new.get(pinned):
                self.replace_hops(old.get(pinned, ()), new.get(pinned, ()))
            if pinned not in new:
                del self.pins[pinned]
        self.pins |= new

    def pin_of(self, key: RuleKey) -> tuple[Hop, ...]:
        """All the rules of the pin that this rule is, or was, a part of."""
        return self.pins.get(key.pinned, ()) if key.priority >= Priority.PAIR else ()

    def take_changes(self) -> dict[str, list[RuleKey]]:
        """Return each switch's rules that were added, changed or removed since the last call."""
        changes, self._changes = self._changes, {}
        return changes


def _by_pin(hops: tuple[Hop, ...]) -> dict[Pinned, tuple[Hop, ...]]:
    pins: dict[Pinned, tuple[Hop, ...]] = {}
    for hop in hops:
        pins[hop.key.pinned] = (*pins.get(hop.key.pinned, ()), hop)
    return pins
