"""Every switch's desired table, and a record of what has changed in it."""

from collections.abc import Iterable

from hocket.controller.forwarding.openflow.pins import Hop
from hocket.controller.forwarding.openflow.rules import AddressPair, Priority, RuleKey, Table


class DesiredTables:
    """The compiler writes these, and the reconciler takes their changes."""

    def __init__(self, switches: Iterable[str]) -> None:
        self.tables: dict[str, Table] = {switch: {} for switch in switches}
        self.stranded: dict[str, set[RuleKey]] = {switch: set() for switch in self.tables}
        """The rules for destinations that their switch has no way to."""
        self.pins: dict[AddressPair, tuple[Hop, ...]] = {}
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
        if before != after:
            self.replace_hops(before, after)
            if after:
                self.pins[after[0].key.pair] = after
            else:
                del self.pins[before[0].key.pair]

    def pin_of(self, key: RuleKey) -> tuple[Hop, ...]:
        """All the rules of the pin that this rule is, or was, a part of."""
        return self.pins.get(key.pair, ()) if key.priority >= Priority.PAIR else ()

    def take_changes(self) -> dict[str, list[RuleKey]]:
        """Return each switch's rules that were added, changed or removed since the last call."""
        changes, self._changes = self._changes, {}
        return changes
