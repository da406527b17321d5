"""How busy a run kept the links between switches."""

import numpy as np

from hocket.formats.errors import InputError
from hocket.routing.kernels import Floats, joined
from hocket.simulation.forwarding import Forwarder
from hocket.simulation.runs import Outcome


def utilisation(forwarder: Forwarder, outcome: Outcome, seed: int) -> Floats | None:
    """The bytes that each direction carried, as a share of what its declared rate allows.

    None where spraying spreads the pairs over too many links to list.
    """
    problem = forwarder.idle.problem
    layout = problem.layout
    sizes_bytes = joined((model.bytes_per_iteration for model in problem.models), np.float64)
    bytes_per_s = np.zeros(len(layout.bytes_per_s))
    for forwarding, made_per_s in zip(outcome.history, _iterations_per_s(outcome), strict=True):
        try:
            pair, channel, share = forwarder.usage(forwarding, seed)
        except InputError:
            return None
        sent = (sizes_bytes * made_per_s[problem.job_of_pair])[pair] * share
        bytes_per_s += np.bincount(channel, sent, len(bytes_per_s))
    ends = np.stack((layout.tail, layout.head))
    between_switches = ((ends >= 0) & (ends < layout.real_switches)).all(axis=0)
    return np.asarray((bytes_per_s / layout.bytes_per_s)[between_switches])


def _iterations_per_s(outcome: Outcome) -> Floats:
    """Each job's iterations under each forwarding, over the length of the whole run."""
    seconds, trace = outcome.sample
    if not outcome.changes_s:
        return np.array([1 / np.where(seconds > 0, seconds, np.inf)])
    made = [
        np.interp(outcome.changes_s, times_s, np.arange(len(times_s)))
        if len(times_s)
        else np.zeros(len(outcome.changes_s))
        for times_s in trace.boundaries_s
    ]
    return np.asarray(np.diff(made).T * trace.dilation / outcome.changes_s[-1])
