"""What a search is for."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hocket.formats.errors import InputError
from hocket.formats.units import format_seconds
from hocket.planning.sailor.hardware import Floats

ROUNDING = 1e-9


class NoPlanError(InputError):
    """No plan fits in memory, or none meets the goal's limits."""


@dataclass(frozen=True)
class Goal:
    """`budget_dollars` is for one iteration, and `floor_per_s` is in iterations a second.

    With `uniform`, all replicas of a stage have one GPU type, zone and degree.
    """

    objective: Literal["throughput", "cost"] = "throughput"
    budget_dollars: float | None = None
    floor_per_s: float | None = None
    uniform: bool = False

    def __post_init__(self) -> None:
        if self.objective not in ("throughput", "cost"):
            raise InputError(f"the objective is throughput or cost, not {self.objective!r}")
        for name, limit in (("budget", self.budget_dollars), ("floor", self.floor_per_s)):
            if limit is not None and not 0 < limit < math.inf:
                raise InputError(f"the {name} must be finite and above 0, not {limit:g}")

    @property
    def needs_prices(self) -> bool:
        return self.objective == "cost" or self.budget_dollars is not None

    def check_price(self, gpu: str, dollars_per_hour: float | None) -> None:
        if self.needs_prices and dollars_per_hour is None:
            raise InputError(f"{gpu} has no price: give its dollars_per_hour in gpus.yaml")

    def allows(self, seconds: float, dollars: float) -> bool:
        """As `is_met`, for one plan, and at no cost where there are no limits."""
        return not (self.floor_per_s or self.budget_dollars) or bool(self.is_met(seconds, dollars))

    def why_missed(self, best: Callable[["Goal"], tuple[float, float] | None]) -> str | None:
        """The nearest figure to a limit that no plan meets; None where no plan fits at all.

        `best` gives the seconds and dollars of the best plan for another goal.
        """
        limited = self.floor_per_s or self.budget_dollars
        fastest = best(Goal(uniform=self.uniform)) if limited else None
        if fastest is None:
            return None
        seconds = fastest[0]
        if self.floor_per_s and seconds * self.floor_per_s > 1:
            return (
                f"no plan reaches {self.floor_per_s:g} iterations a second: the fastest does "
                f"{1 / seconds:.4g}, at {format_seconds(seconds)} each"
            )
        _, dollars = best(Goal("cost", None, self.floor_per_s, self.uniform)) or fastest
        at_floor = " that reaches the floor" if self.floor_per_s else ""
        return (
            f"no plan is within ${self.budget_dollars:g} an iteration: the cheapest{at_floor} "
            f"costs ${dollars:.4g}"
        )

    def value(self, seconds: ArrayLike, dollars: ArrayLike) -> Floats:
        """Lower is better."""
        return np.asarray(dollars if self.objective == "cost" else seconds)

    def is_met(self, seconds: ArrayLike, dollars: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(self.strain(seconds, dollars) <= 1 + ROUNDING)

    def strain(self, seconds: ArrayLike, dollars: ArrayLike) -> Floats:
        """The factor by which the limits are missed; 1 where they are met."""
        strain = np.maximum(1.0, np.multiply(seconds, self.floor_per_s or 0.0))
        if self.budget_dollars is not None:
            strain = np.maximum(strain, np.divide(dollars, self.budget_dollars))
        return np.asarray(strain)
