"""The event loop: jobs go through their stages, and transfers drain at fair rates."""

import math
from typing import NamedTuple

import numpy as np

from hocket.routing.fluid.links import Links
from hocket.routing.fluid.sharing import (
    TOLERANCE,
    Shares,
    begin,
    end,
    finish_s,
    first_to_finish,
    reshare,
)
from hocket.routing.kernels import Flags, Floats, Ints, RngState, as_int, inner, kernel, uniform

_ALL_STAGES = -1
_LEAST_BYTES = 1e-30  # Only bytes left tell that a transfer is in flight when its route changes.


class Program(NamedTuple):
    """The stages of all jobs, end to end.

    A stage sends its `batch`, or nothing if that is -1, with `size_bytes` in the largest transfer.
    One that `joins` first waits for all that its job has in flight. A negative `jitter` mirrors the
    draws of the positive one.
    """

    first_stage: Ints
    jitter: Floats
    job: Ints
    batch: Ints
    size_bytes: Floats
    compute_s: Floats
    least_s: Floats
    wait: Flags
    joins: Flags


class Progress(NamedTuple):
    """Where a run stands. A job with `period_s` 0 runs free, and `wake_s` is inf while it waits.

    All of a job's stages are `dilation` times as large as the program says. `busy_until_s` is the
    latest end of its stages so far. Each job draws from its own `rng`, so that its jitter does not
    depend on the routes.
    """

    next_stage: Ints
    awaited: Ints
    outstanding: Ints
    iterations_left: Ints
    wake_s: Floats
    busy_until_s: Floats
    dilation: Floats
    period_s: Floats
    offset_s: Floats
    slot: Floats
    rng: RngState
    began_s: Floats
    ended_s: Floats
    stage_of_batch: Ints
    pending: Ints
    logged_job: Ints
    logged_s: Floats


@inner
def _hold_s(state: Progress, job: int, now: float) -> float:
    """When a job that is ready may start its iteration. Starting now uses up the slot."""
    period, offset = state.period_s[job], state.offset_s[job]
    if period == 0:
        return now
    latest = np.floor((now - offset) / period + 1e-9)
    slot = latest + 1 if math.isnan(state.slot[job]) else max(state.slot[job], latest)
    state.slot[job] = slot if slot > latest else slot + 1
    return float(max(offset + slot * period, now + period * 1e-9)) if slot > latest else now


@inner
def _jittered(seconds: float, jitter: float, rng: RngState) -> float:
    """A log-normal draw, which keeps the mean however large the jitter is."""
    if seconds == 0 or jitter == 0:
        return seconds
    variance = math.log1p(jitter * jitter)
    noise = math.sqrt(-2 * variance * math.log(uniform(rng))) * math.cos(2 * math.pi * uniform(rng))
    return seconds * math.exp((noise if jitter > 0 else -noise) - variance / 2)


@inner
def _has_drained(state: Progress, job: int, now: float) -> bool:
    """Whether the job has nothing in flight. If it has, it sleeps until then."""
    if state.outstanding[job]:
        state.awaited[job], state.wake_s[job] = _ALL_STAGES, math.inf
    elif state.busy_until_s[job] > now:
        state.wake_s[job] = state.busy_until_s[job]
    return bool(state.wake_s[job] <= now)


@inner
def _take_stage(
    program: Program,
    links: Links,
    shares: Shares,
    state: Progress,
    job: int,
    now: float,
    changed: int,
) -> int:
    stage, dilation = state.next_stage[job], state.dilation[job]
    state.next_stage[job] += 1
    compute_s = _jittered(program.compute_s[stage], program.jitter[job], state.rng[job : job + 1])
    ended_s = now + dilation * (compute_s + program.least_s[stage])
    state.began_s[stage], state.ended_s[stage] = now, ended_s
    state.busy_until_s[job] = max(state.busy_until_s[job], ended_s)
    batch = program.batch[stage]
    if program.wait[stage]:
        state.awaited[job], state.wake_s[job] = stage, ended_s if batch < 0 else math.inf
    if batch >= 0:
        first, last = links.first_transfer[batch], links.first_transfer[batch + 1]
        state.stage_of_batch[batch], state.pending[batch] = stage, last - first
        state.outstanding[job] += 1
        for transfer in range(first, last):
            size_bytes = dilation * program.size_bytes[stage] * links.size[transfer]
            shares.left[transfer] = max(size_bytes, _LEAST_BYTES)
            changed = begin(links, shares, transfer, now, changed)
    return changed


@inner
def _retire(program: Program, links: Links, shares: Shares, state: Progress, now: float) -> int:
    """End the transfers that are done, and return the number of links that await `reshare`.

    Those that are nearly done give up their links too, so that a large collective costs a few
    events and not thousands. Their stages still end on time.
    """
    changed = as_int(0)
    while shares.soonest_s[1] < math.inf:
        transfer = first_to_finish(shares)
        batch, ended_s = links.batch[transfer], shares.soonest_s[1]
        stage = state.stage_of_batch[batch]
        if ended_s - now > TOLERANCE * (now - state.began_s[stage]):
            break
        changed = end(links, shares, transfer, changed)
        state.ended_s[stage] = max(state.ended_s[stage], ended_s)
        state.pending[batch] -= 1
        if state.pending[batch]:
            continue
        job = program.job[stage]
        state.outstanding[job] -= 1
        state.busy_until_s[job] = max(state.busy_until_s[job], state.ended_s[stage])
        if state.wake_s[job] == math.inf and (
            state.awaited[job] == stage or not state.outstanding[job]
        ):
            state.wake_s[job] = state.ended_s[stage]
    return changed


@kernel
def run_events(
    program: Program, links: Links, shares: Shares, state: Progress, now: float, until_s: float
) -> tuple[float, int]:
    """Run until `until_s`, a job's end, a full log or a standstill.

    Each start of an iteration is logged, and a job's end. Returns the time and the log's length.
    Transfers with bytes `left` and no rate yet, as after a change of routes, start first.
    """
    jobs, logged, ended, changed = len(state.wake_s), 0, False, as_int(0)
    for transfer in range(len(shares.left)):
        if shares.left[transfer] > 0 and shares.rate[transfer] == 0:
            changed = begin(links, shares, transfer, now, changed)
    while True:
        next_s = until_s
        for job in range(jobs):
            last = program.first_stage[job + 1]
            at_end = state.wake_s[job] <= now and state.next_stage[job] == last
            if at_end and _has_drained(state, job, now):
                done = state.iterations_left[job] == 0
                state.wake_s[job] = math.inf if done else _hold_s(state, job, now)
                if done or state.wake_s[job] <= now:
                    state.logged_job[logged], state.logged_s[logged] = job, now
                    state.iterations_left[job] -= 1
                    state.next_stage[job] = program.first_stage[job]
                    logged += 1
                ended |= done
            while state.wake_s[job] <= now and state.next_stage[job] < last:
                if not program.joins[state.next_stage[job]] or _has_drained(state, job, now):
                    changed = _take_stage(program, links, shares, state, job, now, changed)
            next_s = min(next_s, state.wake_s[job])
        reshare(links, shares, changed, now)
        next_s = min(next_s, shares.soonest_s[1])
        if ended or now >= until_s or next_s == math.inf or logged + jobs > len(state.logged_s):
            break
        now = max(now, next_s)
        changed = _retire(program, links, shares, state, now)
    for transfer in range(len(shares.left)):
        if shares.rate[transfer] > 0:
            left = (finish_s(shares, transfer) - now) * shares.rate[transfer]
            shares.left[transfer] = max(left, _LEAST_BYTES)
    return now, logged
