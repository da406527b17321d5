"""The policies that a sweep compares, each with options of its own."""

import argparse
from typing import NamedTuple, NoReturn

from hocket.experiments.grid import split_at_commas
from hocket.formats.errors import InputError
from hocket.routing.options import RoutingOptions
from hocket.simulation.comparison import SPRAY, label_of

MAX_CONTENDERS = 50


class Contender(NamedTuple):
    """With no `options`, the switches spray."""

    label: str
    options: RoutingOptions | None


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; a policy takes --max-paths N, --pace and --rule-budget N")


def contenders_of(text: str, max_paths: int | None, pace: bool) -> list[Contender]:
    """Read a list such as `ecmp --max-paths 4, temporal`. The arguments are each one's defaults."""
    flags = _Flags(add_help=False)
    flags.add_argument("--max-paths", type=int, default=max_paths)
    flags.add_argument("--pace", action=argparse.BooleanOptionalAction, default=pace)
    flags.add_argument("--rule-budget", type=int)
    found: dict[str, Contender] = {}
    for entry in split_at_commas(text):
        policy, *words = entry.split()
        try:
            own = flags.parse_args(words)
            if policy.lower() != SPRAY:
                options = RoutingOptions(policy, own.max_paths, own.pace, own.rule_budget)
                budget = f" --rule-budget {own.rule_budget}" * (own.rule_budget is not None)
                contender = Contender(label_of(options) + budget, options)
            elif words:
                raise InputError("spraying takes no options")
            else:
                contender = Contender(SPRAY, None)
        except InputError as error:
            raise InputError(f"--policies {entry}: {error}") from None
        found.setdefault(contender.label, contender)
    if not 1 <= len(found) <= MAX_CONTENDERS:
        raise InputError(f"--policies takes 1 to {MAX_CONTENDERS} policies, not {len(found)}")
    return list(found.values())
