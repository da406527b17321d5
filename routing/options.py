"""What a user can choose about routing."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal, get_args

from hocket.formats.errors import InputError, suggest
from hocket.traffic.job import MAX_CONNECTIONS

POLICIES = ("temporal", "least-loaded", "ecmp", "crux", "cassini", "optimal")

Way = Literal["observe", "hosts", "bgp", "hybrid", "openflow"]
"""The ways to carry out a plan, in the order of a rollout."""

WAYS: tuple[Way, ...] = get_args(Way)

RULE_BUDGET = 4000
"""The rules for single pairs that a switch is given at most, unless the operator knows better."""


@cache
def installed_policies() -> dict[str, EntryPoint]:
    """The plug-ins, by name. One cannot take the name of a policy in `POLICIES`."""
    return {_plain(entry.name): entry for entry in entry_points(group="hocket.policies")}


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def parse_way(text: str) -> Way:
    for way in WAYS:
        if way == _plain(text):
            return way
    hint = suggest(_plain(text), WAYS) or f"; the ways are {', '.join(WAYS)}"
    raise InputError(f"there is no way of forwarding {text!r}{hint}")


@dataclass(frozen=True)
class RoutingOptions:
    """The one set of defaults, for the commands, the simulator and the controller.

    Without `max_paths`, a job is split over the `connections` that it gives, if they can be
    steered, and any other job takes one path a pair. `rule_budget` is the most rules for single
    pairs that any one switch may be given. Without it, `RULE_BUDGET` applies once it binds.
    A job is left to hashing if one of its phases joins more than `max_pairs` pairs of hosts.
    Unless it is `thorough`, `temporal` fits new jobs around the others and never plans afresh.
    The plan keeps to what the way of `forwarding` can carry out. With `heal`, a simulated
    controller takes traffic off the links that are silently at fault, as a real one does.
    """

    policy: str = "temporal"
    max_paths: int | None = None
    pace: bool = False
    rule_budget: int | None = None
    seed: int = 0
    max_pairs: int = 100_000
    thorough: bool = True
    forwarding: Way = "openflow"
    heal: bool = True

    @property
    def paces(self) -> bool:
        able = self.policy == "temporal" or self.policy not in POLICIES
        return self.policy == "cassini" or (self.pace and able)

    @property
    def splits(self) -> bool:
        """Whether the policy gives a pair's connections paths of their own, where it may."""
        can_split = self.policy not in ("ecmp", "crux", "cassini", "optimal")
        return can_split and self.forwarding not in ("observe", "bgp")

    @property
    def planned_for(self) -> Way:
        """The way whose limits a plan keeps to.

        Hashing has none. Under `observe`, a plan shows what steering could gain at best.
        """
        return (
            "openflow" if self.policy == "ecmp" or self.forwarding == "observe" else self.forwarding
        )

    @property
    def carried_out(self) -> "RoutingOptions":
        """The options that say what the traffic does. Under `observe` it is hashed."""
        return replace(self, policy="ecmp", pace=False) if self.forwarding == "observe" else self

    def __post_init__(self) -> None:
        is_function = ":" in self.policy and _plain(self.policy) not in installed_policies()
        policy = self.policy.strip() if is_function else _plain(self.policy)
        if not is_function and policy not in POLICIES and policy not in installed_policies():
            known = (*POLICIES, *installed_policies())
            hint = suggest(policy, known) or f"; the policies are {', '.join(known)}"
            raise InputError(f"there is no routing policy {self.policy!r}{hint}")
        object.__setattr__(self, "policy", policy)
        object.__setattr__(self, "forwarding", parse_way(self.forwarding))
        if self.max_paths is not None and not 1 <= self.max_paths <= MAX_CONNECTIONS:
            raise InputError(f"a pair takes 1 to {MAX_CONNECTIONS} paths, not {self.max_paths}")
        if self.rule_budget is not None and self.rule_budget < 0:
            raise InputError(f"the rule budget cannot be negative: {self.rule_budget}")
