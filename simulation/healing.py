"""What a controller makes of links that are silently at fault.

It decides by the limits and the forecast of a real controller, but learns of a fault at once.
"""

import math
from collections.abc import Sequence
from itertools import groupby

from hocket.planning.healing_forecast import Question
from hocket.planning.healing_limits import Candidate, refusals, trusted_share
from hocket.planning.placement import Neighbours
from hocket.routing.cables import whole_trunks
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan
from hocket.simulation.faults import LinkStates
from hocket.topology.paths import Paths
from hocket.traffic.job import Job


def as_healed(
    sound: Paths, states: LinkStates, jobs: Sequence[Job], plan: Plan, options: RoutingOptions
) -> LinkStates:
    """The links as the router is told of them. Those that traffic is to leave count as cut."""
    fabric, real = sound.fabric, states.applied_to(sound.fabric)
    if not options.heal:
        # Counters show a slow link whether or not it is healed, but they do not show loss.
        has_counters = options.forwarding in ("openflow", "hybrid")
        return LinkStates(states.cut, states.slow_bps if has_counters else frozenset())
    rates_bps = states.useful_bps(fabric) | dict.fromkeys(states.holes, 0.0)
    shares = ((bps / fabric.links[link].rate_bps, link) for link, bps in rates_bps.items())
    candidates = [Candidate((k,), share) for share, k in sorted(shares) if k not in real.down]
    refused, out = refusals(real, candidates), states.cut
    admitted = (each for each in candidates if not refused[each.links])
    # A forecast for each link would take minutes, so links of like rates are weighed together.
    for _, group in groupby(admitted, _octave):
        alike = list(group)
        links, share = tuple(each.links[0] for each in alike), alike[0].useful
        now = Paths(real.with_down(real.down | out), sound).fabric
        question = Question(now, Neighbours(jobs, plan, options), links, share, False, 0)
        if not share or question.answer().should_leave:
            out = out.union(links)
    lossy = dict(states.loss)
    for (link,), share in candidates:
        if refused[link,] and link in lossy:
            trusted = trusted_share(fabric, (link,), share, is_measured=False)
            rates_bps[link] = trusted * fabric.links[link].rate_bps
    out |= whole_trunks(sound.layout, options.planned_for, out - states.cut)
    return LinkStates(out, frozenset(each for each in rates_bps.items() if each[1]))


def _octave(candidate: Candidate) -> float:
    return math.floor(math.log2(candidate.useful)) if candidate.useful else -math.inf
