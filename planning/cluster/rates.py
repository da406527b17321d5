"""How many steps a second a job makes on the live fabric, beside the jobs that run there.

A size is placed, routed and played in the fluid model, just as it would be if it ran. That takes
too long for a step, so the caller works the rates out, for `Submitted` or `Rated`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hocket.planning.cluster.inventory import ServerSlice
from hocket.planning.cluster.islands import Network, usable_nodes, whole_pool
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.placing import Placement, choose_hosts
from hocket.planning.cluster.specs import Configuration, Spec
from hocket.planning.cluster.stock import Stock
from hocket.planning.placement import Neighbours, NoRoomError
from hocket.planning.placement.subtrees import Subtrees
from hocket.planning.scheduling.jobs import Size
from hocket.routing.granularity import too_fine
from hocket.routing.plan import Plan
from hocket.routing.predict import baseline_seconds, predict_seconds
from hocket.routing.problem import Problem
from hocket.routing.router import route
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


class Trial(NamedTuple):
    """A size, and the nodes to try it on, in turn.

    One that no island holds now is tried on its whole `pool`, with every link up.
    """

    configuration: Configuration
    choices: tuple[tuple[ServerSlice, ...], ...]
    pool: tuple[ServerSlice, ...]


def trials_of(ledger: Ledger, network: Network, name: str, spec: Spec) -> list[Trial]:
    """A trial of each size that declares its phases: on idle nodes, or else in place of others.

    The size that the job is on needs none, since `running_sizes` rates it where it is.
    """
    if not any(configuration.profile.phases for configuration in spec.configurations):
        return []
    inventory = ledger.inventory
    stock = Stock(inventory, ledger.schedulable(usable_nodes(inventory, network)))
    others = (held.hosts for job, held in ledger.allocations.items() if job != name)
    taken = inventory.nodes_under(host for hosts in others for host in hosts)
    own = ledger.allocations.get(name)
    running = own and own.free_by is None and spec.configuration_of(own.size)
    trials = []
    for configuration in spec.fastest.values():
        if configuration is running or not configuration.profile.phases:
            continue
        pool = configuration.pool
        islands = [nodes for key, nodes in stock.nodes.items() if whole_pool(key) == pool.name]
        choices = [
            *(tuple(node for key, node in each.items() if key not in taken) for each in islands),
            *(tuple(each.values()) for each in islands),
        ]
        everywhere = tuple(node for node in inventory.nodes.values() if node.pool == pool)
        fitting = tuple(dict.fromkeys(filter(configuration.fits_on, choices)))
        trials.append(Trial(configuration, fitting, everywhere))
    return trials


def tried_sizes(
    job: Job, trials: Sequence[Trial], fabric: Fabric, neighbours: Neighbours
) -> tuple[Size, ...]:
    """`job` says how it is steered. A size for which the fabric has no place makes no steps."""
    return tuple(_tried(job, trial, fabric, neighbours) for trial in trials)


def _tried(job: Job, trial: Trial, live: Fabric, neighbours: Neighbours) -> Size:
    configuration, others = trial.configuration, [j for j in neighbours.jobs if j.name != job.name]
    fabric = live if trial.choices else live.with_down(())
    for nodes in trial.choices or [trial.pool]:
        try:
            hosts = choose_hosts(Placement(job.name, configuration, nodes), fabric, neighbours)
        except NoRoomError:
            continue
        placed, own = replace(job, hosts=hosts, profile=configuration.profile_by_gpu()), set(hosts)
        beside = [placed, *(each for each in others if own.isdisjoint(each.hosts))]
        found = running_sizes({job.name: configuration}, fabric, replace(neighbours, jobs=beside))
        return found.get(job.name, configuration.size)
    return configuration.size._replace(steps_per_s=0.0)


def running_sizes(
    configurations: Mapping[str, Configuration], fabric: Fabric, neighbours: Neighbours
) -> dict[str, Size]:
    """The sizes of these of the neighbours, where they are. One too fine to model is left out."""
    options = neighbours.options
    modelled = [job for job in neighbours.jobs if not too_fine(fabric, job, options.max_pairs)]
    problem = Problem(fabric, modelled)
    jobs = list(_meeting(problem, configurations))
    if not jobs:
        return {}
    plan = Plan() if options.policy == "ecmp" else route(fabric, jobs, options, neighbours.plan)
    seconds = predict_seconds(fabric, jobs, plan)
    return {
        job.name: size_at(
            configurations[job.name], seconds[job.name], baseline_seconds(fabric, job)
        )
        for job in jobs
        if job.name in configurations
    }


def size_at(configuration: Configuration, iteration_s: float, baseline_s: float) -> Size:
    """The size of a job whose phases take `iteration_s`, and `baseline_s` on its own links alone.

    The phases of a plan are the whole of its step. Those in a table may leave some of it out, and
    of learned ones only what the network adds is believed, since first steps are often slow.
    """
    claimed_s = 1 / configuration.steps_per_s
    own_s = max(claimed_s, baseline_s) if configuration.profile.phases else claimed_s
    seconds = (baseline_s if configuration.plan else own_s) + max(iteration_s - baseline_s, 0.0)
    return configuration.size._replace(steps_per_s=1 / seconds if seconds < math.inf else 0.0)


def _meeting(problem: Problem, names: Mapping[str, object]) -> Iterator[Job]:
    """The named jobs, and those that could meet one of them on a link."""
    subtrees = Subtrees(problem.paths)
    reach = {model.job.name: subtrees.reach_of(model) for model in problem.models}
    theirs = {part for name in reach.keys() & names for part in reach[name]}
    return (j for j in problem.jobs if j.name in names or not theirs.isdisjoint(reach[j.name]))
