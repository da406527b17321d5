"""Whether a job is still making progress."""

from dataclasses import dataclass

SHORTEST_STALL_S = 10.0
ITERATIONS_MISSED = 5


@dataclass(frozen=True)
class Signs:
    """What can be seen of a job at one moment."""

    period_s: float | None
    """The last measured iteration time, or else the ideal one."""
    last_step_at: float | None = None
    has_agents: bool = False
    """Whether any agent is connected. Steps are then the only sign that counts."""
    is_sending: bool | None = None
    """Whether its hosts' ports carry traffic, or None where their counters are not known."""
    ran_before: bool = False
    """Whether its profile came from watching it, perhaps by an earlier leader."""


@dataclass(frozen=True)
class Progress:
    """When a job was last seen to work, and what follows from that."""

    seen_at: float | None = None
    stalled_s: float | None = None
    """How long it has done nothing, if that is long enough to call it stalled."""
    is_measured: bool = True
    """Whether the source of its iteration time is still there to be read."""


def progress_of(before: Progress, signs: Signs, now: float) -> Progress:
    """A job that never began is not stalled, and nor is one that cannot be watched."""
    patience_s = max(SHORTEST_STALL_S, ITERATIONS_MISSED * (signs.period_s or 0.0))
    sightings = [at for at in (before.seen_at, signs.last_step_at) if at is not None]
    if signs.last_step_at is None and not signs.has_agents and signs.is_sending is None:
        return Progress(now if sightings else None, is_measured=False)
    if (signs.is_sending and not signs.has_agents) or (signs.ran_before and not sightings):
        sightings.append(now)
    seen_at = max(sightings, default=None)
    # With no period at all, a long iteration could not be told from a stop.
    if seen_at is not None and signs.period_s and now - seen_at > patience_s:
        return Progress(seen_at, now - seen_at, is_measured=False)
    stepping = signs.last_step_at is None or now - signs.last_step_at <= patience_s
    return Progress(seen_at, is_measured=stepping)
