"""The policies that are compared, each with options of its own."""

import argparse
from dataclasses import replace
from typing import NamedTuple, NoReturn

from hocket.experiments.grid import split_at_commas
from hocket.formats.errors import InputError
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan

MAX_CONTENDERS = 50


class Contender(NamedTuple):
    """With no `options`, the switches spray. Under `ecmp`, `pinned` is a given plan to score."""

    label: str
    options: RoutingOptions | None
    pinned: Plan | None = None

    @classmethod
    def of(cls, options: RoutingOptions) -> "Contender":
        """Its label is the policy, with the flags that ask for this result."""
        options = options.carried_out
        paths = options.max_paths if replace(options, forwarding="openflow").splits else None
        if options.policy == "ecmp" and options.max_paths != 1:
            paths = options.max_paths
        label = options.policy + f" --max-paths {paths}" * bool(paths)
        label += " --pace" * (options.pace and options.paces)
        label += f" --forwarding {options.forwarding}" * (options.planned_for != "openflow")
        return cls(label + " --no-heal" * (options.policy != "ecmp" and not options.heal), options)

    @classmethod
    def named(cls, policy: str, options: RoutingOptions) -> "Contender":
        """A routing policy with these options, or `spray`."""
        sprays = policy.strip().lower() == SPRAY.label
        return SPRAY if sprays else cls.of(replace(options, policy=policy))

    @classmethod
    def given(cls, plan: Plan, options: RoutingOptions) -> "Contender":
        return cls("the plan", replace(options, policy="ecmp"), plan)


SPRAY = Contender("spray", None)


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        flags = "--max-paths N, --pace, --rule-budget N, --forwarding F and --no-heal"
        raise InputError(f"{message}; a policy takes {flags}")


def contenders_of(text: str, max_paths: int | None, pace: bool) -> list[Contender]:
    """Read a list such as `ecmp --max-paths 4, temporal`. The arguments are each one's defaults."""
    flags = _Flags(add_help=False)
    flags.add_argument("--max-paths", type=int, default=max_paths)
    flags.add_argument("--pace", action=argparse.BooleanOptionalAction, default=pace)
    flags.add_argument("--rule-budget", type=int)
    flags.add_argument("--forwarding", default="openflow")
    flags.add_argument("--no-heal", dest="heal", action="store_false")
    found: dict[str, Contender] = {}
    for entry in split_at_commas(text):
        policy, *words = entry.split()
        try:
            own = flags.parse_args(words)
            options = RoutingOptions(**vars(own))
            label, chosen, _ = Contender.named(policy, options)
            if words and not chosen:
                raise InputError("spraying takes no options")
        except InputError as error:
            raise InputError(f"--policies {entry}: {error}") from None
        label += f" --rule-budget {own.rule_budget}" * (own.rule_budget is not None)
        found.setdefault(label, Contender(label, chosen))
    if not 1 <= len(found) <= MAX_CONTENDERS:
        raise InputError(f"--policies takes 1 to {MAX_CONTENDERS} policies, not {len(found)}")
    return list(found.values())
