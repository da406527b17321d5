"""What each job's agents are told. Nothing is told before the switches are ready for it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from hocket.controller.forwarding.interface import Connections
from hocket.routing.plan import Flow, Slot


@dataclass(eq=False)
class Directives:
    """The slots and source ports that are in force."""

    _confirmed_ports: Callable[[str], Mapping[Flow, Connections]]
    _is_installed: Callable[[str], bool]
    _notify: Callable[[str], None]
    """It is given each job whose directives may have changed."""

    def __post_init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        self._awaiting_rules: dict[str, Slot] = {}
        self._ports: dict[str, dict[str, dict[str, Connections]]] = {}

    def ports(self, job: str, sender: str) -> Mapping[str, Connections]:
        """The source ports that one host of a job should use, by receiving host."""
        if job not in self._ports:
            by_sender = self._ports[job] = {}
            for (_, src, dst), connections in self._confirmed_ports(job).items():
                by_sender.setdefault(src, {})[dst] = connections
        return self._ports[job].get(sender, {})

    def on_plan(self, slots: Mapping[str, Slot]) -> None:
        """A slot is withdrawn at once, but a new one waits for its job's paths."""
        for job in self.slots.keys() - slots.keys():
            del self.slots[job]
            self._notify(job)
        self._awaiting_rules = {j: slot for j, slot in slots.items() if self.slots.get(j) != slot}
        self.on_confirmed(())

    def on_confirmed(self, jobs: Iterable[str]) -> None:
        """The switches have answered, and these jobs' ports may have changed."""
        ready = set(filter(self._is_installed, self._awaiting_rules))
        for job in ready:
            self.slots[job] = self._awaiting_rules.pop(job)
        for job in ready.union(jobs):
            self._ports.pop(job, None)
            self._notify(job)
