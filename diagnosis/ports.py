"""What a port's own counters prove: steady errors, a low speed, or a carrier that comes and goes.

Discards, ECN marks, pauses and retransmits are all normal under incast, so they blame nothing.
"""

from dataclasses import dataclass
from itertools import pairwise

from hocket.diagnosis.evidence import PortSignals

STEADY_S = 11.0
CLEAN_S = 30.0
FLAP_WINDOW_S = 120.0
# One burst of errors, as when a cable is plugged in, can fall into two readings but not three.
_READINGS = 2.2
_ALLOWED_BIT_ERROR_RATE = 1e-12
_FEWEST_ERRORS_PER_SECOND = 0.1
_FULL_SPEED = 0.9
_FLAP_CHANGES = 4
_CHANGES_KEPT = 64


def has_errors(signals: PortSignals, rate_bps: float) -> bool:
    """Whether more frames arrive damaged than Ethernet allows a healthy link."""
    allowed = max(_FEWEST_ERRORS_PER_SECOND, _ALLOWED_BIT_ERROR_RATE * rate_bps)
    return (signals.errors or 0.0) > allowed


def is_slow(signals: PortSignals, rate_bps: float) -> bool:
    """A port that is down gives no speed, or one of zero or less."""
    return 0 < (signals.speed_bps or 0.0) < _FULL_SPEED * rate_bps


@dataclass(frozen=True)
class ErrorRun:
    """A port's errors, across the gaps in which a job computes and no frame can be damaged."""

    read_at: float
    errors_per_second: float = 0.0
    """The rate in the last reading that had any."""
    span_s: float = 0.0
    erring_s: float = 0.0
    """For how long there had been errors by `read_at`."""
    clean_since: float | None = None

    def with_errors(self, signals: PortSignals, now: float) -> "ErrorRun":
        erring_s = 0.0 if self.is_over(now) else self._erring_s(now)
        return ErrorRun(now, signals.errors or 0.0, signals.span_s or 0.0, erring_s)

    def without_errors(self, now: float) -> "ErrorRun":
        if self.clean_since is not None:
            return self
        return ErrorRun(now, self.errors_per_second, self.span_s, self._erring_s(now), now)

    def is_steady(self, now: float) -> bool:
        needed_s = max(STEADY_S, _READINGS * self.span_s)
        return self._erring_s(now) >= needed_s and not self.is_over(now)

    def is_over(self, now: float) -> bool:
        clean_s = 0.0 if self.clean_since is None else now - self.clean_since
        return clean_s > max(CLEAN_S, 1.5 * self.span_s)

    def _erring_s(self, now: float) -> float:
        return self.erring_s + (now - self.read_at if self.clean_since is None else 0.0)


@dataclass(frozen=True)
class CarrierChanges:
    """When a port's carrier was seen to change, in the window that ends with the last change."""

    times: tuple[float, ...] = ()
    span_s: float = 0.0

    def with_more(self, changes: int, span_s: float | None, now: float) -> "CarrierChanges":
        is_past = len(self.times) >= _FLAP_CHANGES and not self.is_flapping(now)
        recent = [at for at in self.times if now - at <= FLAP_WINDOW_S and not is_past]
        times = *recent, *[now] * min(changes, _CHANGES_KEPT)
        return CarrierChanges(times[-_CHANGES_KEPT:], span_s or 0.0)

    def is_flapping(self, now: float) -> bool:
        """It has gone down and come back twice, and has not yet held for longer than it used to."""
        if len(self.times) < _FLAP_CHANGES:
            return False
        longest_s = max(later - earlier for earlier, later in pairwise(self.times))
        return now - self.times[-1] <= max(CLEAN_S, 2 * longest_s, _READINGS * self.span_s)

    @property
    def persists(self) -> bool:
        """It has failed a third time. Twice may be no more than a repair."""
        return len(self.times) > _FLAP_CHANGES

    def is_over(self, now: float) -> bool:
        return now - self.times[-1] > FLAP_WINDOW_S and not self.is_flapping(now)
