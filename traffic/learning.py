"""Learning a job's profile from what its ranks report."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from math import ceil, isclose
from statistics import median
from threading import Lock

from hocket.traffic.document import MAX_FLOWS, MAX_PHASES
from hocket.traffic.flows import count_flows
from hocket.traffic.profile import Phase, Profile
from hocket.traffic.stages import stages_of
from hocket.traffic.steps import RankContext, StepRecord, TypicalStep, typical_step
from hocket.traffic.timeline import NEGLIGIBLE_S, Timeline, join

WARM_UP_STEPS = 2
WINDOW_STEPS = 12

# Reports from each rank for which silent or disagreeing ranks are waited for.
_PATIENCE = 8
_PERIOD_STEPS = 5
_MOST_BLIND_SPOTS = 16

# Smaller changes are noise. Those of time are parts of the compute and of the measured period.
_SIZE_TOLERANCE = 0.2
_COMPUTE_TOLERANCE = 0.1
_PERIOD_TOLERANCE = 0.05
_JITTERS_TOLERATED = 3


class ProfileLearner:
    """`add` and `period_s` are cheap and never wait for the rest, which other threads may call."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        # Tuples, replaced whole, so that a copy of the dict is a snapshot.
        self._windows: dict[int, tuple[StepRecord, ...]] = {}
        self._recent: dict[int, list[StepRecord]] = {}
        self._blind_spots: dict[int, tuple[str, ...]] = {}
        self._heard_at: dict[int, int] = {}
        self._reports = 0
        self._periods_s: deque[float] = deque(maxlen=min(ranks, 64))

        self._learning = Lock()
        self._typical: dict[int, tuple[tuple[StepRecord, ...], TypicalStep | None]] = {}
        self._learned_at = 0
        self._doubted_at: int | None = None
        self._timeline: Timeline | None = None
        self._context = RankContext()
        self._profile: Profile | None = None
        self.obstacle: str | None = None
        """Why a job that has settled has no profile."""

    def add(self, rank: int, records: Iterable[StepRecord]) -> None:
        recent, timed = list(self._recent.get(rank, ())), []
        known = len(recent)
        for record in records:
            last = recent[-1] if recent else None
            resent = last and last.life == record.life and record.step <= last.step
            if record.step > WARM_UP_STEPS and not resent:
                recent.append(record)
                timed += [] if record.length_only else [record]
        if len(recent) > known:
            self._recent[rank] = recent[-_PERIOD_STEPS:]
            self._periods_s.append(median(record.seconds for record in self._recent[rank]))
            if spots := recent[-1].context.blind_spots:
                self._blind_spots[rank] = spots
            else:
                self._blind_spots.pop(rank, None)
        if timed:
            self._heard_at[rank] = self._reports + 1
            self._windows[rank] = (*self._windows.get(rank, ()), *timed)[-WINDOW_STEPS:]
            self._reports += 1

    @property
    def blind_spots(self) -> list[str]:
        """What the ranks say of traffic that their steps leave out, or that takes other NICs."""
        return sorted(set().union(*set(self._blind_spots.copy().values())))[:_MOST_BLIND_SPOTS]

    @property
    def period_s(self) -> float | None:
        """The usual time of the last few iterations, with their waits and holds."""
        periods_s = self._periods_s.copy()
        return median(periods_s) if periods_s else None

    def profile(self) -> Profile | None:
        """The same object until the job really changes. None until it has settled."""
        with self._learning:
            if self._learned_at != self._reports:
                self._learned_at = self._reports
                self._learn()
            return self._profile

    def _typical_steps(self) -> dict[int, TypicalStep]:
        for rank, window in self._windows.copy().items():
            if rank not in self._typical or self._typical[rank][0] is not window:
                self._typical[rank] = window, typical_step(window)
        return {rank: step for rank, (_, step) in self._typical.items() if step}

    def _learn(self) -> None:
        steps = _without_stragglers(self._typical_steps())
        if not steps:
            return
        timeline = join(list(steps.values())) if len(steps) == self._ranks else None
        if timeline and timeline.ranks_agree():
            self._doubted_at = None
        else:
            # Usually the others' reports are on their way. If not, go on without them.
            self._doubted_at = self._doubted_at or self._learned_at
            horizon = self._learned_at - _PATIENCE * len(steps)
            steps = {rank: step for rank, step in steps.items() if self._heard_at[rank] > horizon}
            if self._doubted_at > horizon or not steps:
                return
            timeline = join(list(steps.values()))
        jitter = median(step.jitter for step in steps.values())
        contexts = Counter(step.context for step in steps.values())
        context = contexts.most_common(1)[0][0]._replace(
            host_timed=any(each.host_timed for each in contexts), blind_spots=()
        )
        before = self._timeline if context == self._context else None
        if before and _alike(before, timeline, self._tolerance_s(jitter)):
            return
        phases, self.obstacle = _phases_within_limits(timeline, self._ranks)
        self._timeline, self._context = timeline, context
        backend, host_timed, nccl, _ = context
        profile = Profile(
            self._ranks, phases, backend, round(jitter, 4), host_timed=host_timed, nccl=nccl
        )
        self._profile = None if self.obstacle else profile

    def _tolerance_s(self, jitter: float) -> float:
        compute_s = self._timeline.compute_s if self._timeline else 0.0
        jitter = max(jitter, self._profile.jitter if self._profile else 0.0)
        return max(
            NEGLIGIBLE_S,
            compute_s * max(_COMPUTE_TOLERANCE, _JITTERS_TOLERATED * jitter),
            (self.period_s or 0.0) * _PERIOD_TOLERANCE,
        )


def _phases_within_limits(timeline: Timeline, ranks: int) -> tuple[tuple[Phase, ...], str | None]:
    """Merge rounds until the phases fit. Also returns why they do not, if they never do."""
    merged = 1
    while True:
        phases = timeline.phases(ranks, merged)
        flows = count_flows(phases, ranks) if len(phases) <= MAX_PHASES else 0
        obstacle = _past_limits(len(phases), flows)
        if not obstacle or merged >= len(timeline.rounds):
            return phases, obstacle
        merged *= max(2, ceil(len(phases) / MAX_PHASES), ceil(flows / MAX_FLOWS))


def _past_limits(phases: int, flows: int) -> str | None:
    for count, most, what in ((phases, MAX_PHASES, "phases"), (flows, MAX_FLOWS, "flows")):
        if count > most:
            return f"an iteration has {count:,} {what}, and the limit is {most:,}"
    return None


def _without_stragglers(steps: dict[int, TypicalStep]) -> dict[int, TypicalStep]:
    """Give a late rank its peers' times, so that a sick job's pace never becomes its ideal."""
    total_s = {rank: float(step.compute_s.sum()) for rank, step in steps.items()}
    for stage in stages_of(steps):
        usual = sorted(stage, key=total_s.__getitem__)[(len(stage) - 1) // 2]
        for rank in stage:
            if total_s[rank] > (1 + _COMPUTE_TOLERANCE) * total_s[usual]:
                step, peer, scale = steps[rank], steps[usual], total_s[usual] / total_s[rank]
                is_alike = len(step.compute_s) == len(peer.compute_s)
                steps[rank] = replace(
                    step,
                    compute_s=peer.compute_s if is_alike else step.compute_s * scale,
                    overlap_s=peer.overlap_s if is_alike else step.overlap_s * scale,
                )
    return steps


def _alike(old: Timeline, new: Timeline, tolerance_s: float) -> bool:
    return (
        len(old.transfers) == len(new.transfers)
        and all(len(old.transfers.get(key, ())) == len(now) for key, now in new.transfers.items())
        and abs(old.compute_s - new.compute_s) <= tolerance_s
        and all(
            isclose(was.size_bytes, now.size_bytes, rel_tol=_SIZE_TOLERANCE)
            and abs(was.start_s - now.start_s) <= tolerance_s
            and abs(was.overlap_s - now.overlap_s) <= tolerance_s
            for key, transfers in new.transfers.items()
            for was, now in zip(old.transfers[key], transfers, strict=True)
        )
    )
