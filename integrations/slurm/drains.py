"""Draining the nodes that incidents put at fault, and resuming those when they are sound again.

A node is Hocket's while its reason begins with `MARK`. Only Slurm's administrators can set a
reason, and one who gives such a node another has taken it over.
"""

import logging
import re
from collections.abc import Sequence

from hocket.formats.hostlists import fold
from hocket.integrations.health import Cap, Removals, Verdict
from hocket.integrations.slurm import commands
from hocket.integrations.slurm.commands import Node

MARK = "hocket: "
DRAINS_A_ROUND = 16
_LONGEST_REASON = 200

log = logging.getLogger(__name__)


class Drains:
    def __init__(self, cap: Cap) -> None:
        self._cap = cap
        self._over_cap: list[str] = []

    def apply(self, health: Verdict, nodes: Sequence[Node]) -> None:
        due = self._due(health, nodes)
        if due.put_back or due.take_out:
            # An administrator may have been at a node while the controller was asked.
            due = self._due(health, commands.nodes())
        if due.put_back:
            commands.undrain(fold(due.put_back))
            log.info("resumed %s", fold(due.put_back))
        for name in due.take_out[:DRAINS_A_ROUND]:
            fault = health.faults[name]
            reason = re.sub(r"[^ -~]|\"", "?", f"{fault.kind}: {fault.summary}")
            commands.drain(name, f"{MARK}{reason}"[:_LONGEST_REASON])
            log.warning("drained %s for %s", name, reason)
        if due.over_cap and due.over_cap != self._over_cap:
            most, names = self._cap.of(health.servers), fold(due.over_cap)
            log.warning("%s at fault and not drained, since the cap is %d", names, most)
        self._over_cap = due.over_cap

    def _due(self, health: Verdict, nodes: Sequence[Node]) -> Removals:
        ours = {node.name for node in nodes if node.reason.startswith(MARK)}
        untouched = {node.name for node in nodes if node.reason in ("", "none")}
        return health.removals(ours, untouched, self._cap)
