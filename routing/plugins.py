"""Policies from other packages, as `def policy(fabric, jobs) -> Plan`."""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import replace

from hocket.formats.errors import InputError
from hocket.routing.options import RoutingOptions, installed_policies
from hocket.routing.plan import Plan
from hocket.routing.problem import Problem
from hocket.routing.validate import plan_faults
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


def load_plugin(policy: str) -> Callable[[Fabric, list[Job]], object]:
    """An installed plug-in by its name, or `module:function`, also from the current folder."""
    if policy in installed_policies():
        function = installed_policies()[policy].load()
    else:
        if "" not in sys.path:
            sys.path.append("")
        try:
            function = pkgutil.resolve_name(policy)
        except (ImportError, AttributeError, SyntaxError, ValueError) as error:
            raise InputError(f"policy {policy!r} cannot be loaded: {error}") from None
    if not callable(function):
        raise InputError(f"policy {policy!r} is not a function")
    return function  # type: ignore[no-any-return]


def plan_by_plugin(problem: Problem, options: RoutingOptions) -> Plan:
    """A plug-in does not see the rule budget or the way, so the caller must apply them."""
    fabric, jobs = problem.paths.fabric, problem.jobs
    plan = load_plugin(options.policy)(fabric, list(jobs))
    if not isinstance(plan, Plan):
        raise InputError(f"policy {options.policy!r} returned {type(plan).__name__}, not a Plan")
    unlimited = replace(options, rule_budget=None, forwarding="openflow")
    if faults := plan_faults(fabric, jobs, unlimited, plan):
        more = f" (and {len(faults) - 1} more)" if faults[1:] else ""
        raise InputError(f"policy {options.policy!r} made a plan in which {faults[0]}{more}")
    return plan
