"""The event loop: jobs step through their phases, and transfers drain at fair rates."""

import math
from typing import NamedTuple

import numpy as np

from hocket.routing.fluid.sharing import Links, offer, reshare
from hocket.routing.kernels import Flags, Floats, Ints, RngState, as_int, inner, kernel, uniform

# Transfers this near their end, as a part of their size, give up their links together. Their
# phases still end on time, and a large collective costs a few events and not thousands.
_NEARLY_DONE = 1e-3
_ANY_STEP = -1


class Program(NamedTuple):
    """The steps of all jobs, end to end, and the transfers of all steps."""

    first_step: Ints
    jitter: Floats
    job: Ints
    compute_s: Floats
    wait: Flags
    first_transfer: Ints
    step: Ints
    size_bytes: Floats


class Progress(NamedTuple):
    """Where a run stands. A job with `period_s` 0 runs free, and `wake_s` is inf while it waits."""

    next_step: Ints
    awaited: Ints
    outstanding: Ints
    iterations_left: Ints
    wake_s: Floats
    period_s: Floats
    offset_s: Floats
    slot: Floats
    pending: Ints
    began_s: Floats
    ended_s: Floats
    left: Floats
    rate: Floats
    finish_s: Floats
    active: Ints
    logged_job: Ints
    logged_s: Floats
    rng: RngState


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
def _take_step(program: Program, state: Progress, job: int, now: float, active: int) -> int:
    """Begin a job's next step. Its transfers join the active ones, whose count is returned."""
    step = state.next_step[job]
    state.next_step[job] += 1
    first, end = program.first_transfer[step], program.first_transfer[step + 1]
    noise = math.sqrt(-2 * math.log(uniform(state.rng))) * math.cos(
        2 * math.pi * uniform(state.rng)
    )
    state.wake_s[job] = now + program.compute_s[step] * max(1 + program.jitter[job] * noise, 0.0)
    state.began_s[step], state.ended_s[step] = now, state.wake_s[job]
    state.pending[step] = end - first
    state.outstanding[job] += end - first
    if end > first and program.wait[step]:
        state.awaited[job], state.wake_s[job] = step, math.inf
    for transfer in range(first, end):
        state.left[transfer] = program.size_bytes[transfer]
        state.rate[transfer], state.finish_s[transfer] = 0.0, math.inf
        state.active[active] = transfer
        active += 1
    return active


@inner
def _retire(
    program: Program, links: Links, state: Progress, now: float, active: int
) -> tuple[int, int]:
    """End the transfers that are done. Returns the counts of active ones and of links to share."""
    kept = queued = as_int(0)
    for index in range(active):
        transfer = state.active[index]
        left = (state.finish_s[transfer] - now) * state.rate[transfer]
        if state.rate[transfer] == 0 or left > program.size_bytes[transfer] * _NEARLY_DONE:
            state.active[kept] = transfer
            kept += 1
            continue
        step = program.step[transfer]
        job = program.job[step]
        state.left[transfer] = 0.0
        queued = offer(links, transfer, -1.0, queued)
        state.ended_s[step] = max(state.ended_s[step], state.finish_s[transfer])
        state.pending[step] -= 1
        state.outstanding[job] -= 1
        released = step == state.awaited[job] and state.pending[step] == 0
        if state.wake_s[job] == math.inf and (released or state.outstanding[job] == 0):
            state.wake_s[job] = state.ended_s[step]
    return kept, queued


@kernel
def run_events(
    program: Program, links: Links, state: Progress, now: float, until_s: float
) -> tuple[float, int]:
    """Run until `until_s`, a job's end, a full log or a standstill.

    Each start of an iteration is logged, and a job's end. Returns the time and the log's length.
    """
    jobs, logged, ended = len(state.wake_s), 0, False
    active = offered = queued = as_int(0)
    links.offered[:] = 0.0
    for transfer in range(len(state.left)):
        if state.left[transfer] > 0:
            state.rate[transfer], state.finish_s[transfer] = 0.0, math.inf
            state.active[active] = transfer
            active += 1
    while True:
        soonest = until_s
        for job in range(jobs):
            if state.wake_s[job] <= now and state.next_step[job] == program.first_step[job + 1]:
                if state.outstanding[job]:
                    state.awaited[job], state.wake_s[job] = _ANY_STEP, math.inf
                    continue
                done = state.iterations_left[job] == 0
                state.wake_s[job] = math.inf if done else _hold_s(state, job, now)
                if done or state.wake_s[job] <= now:
                    state.logged_job[logged], state.logged_s[logged] = job, now
                    state.iterations_left[job] -= 1
                    state.next_step[job] = program.first_step[job]
                    logged += 1
                ended |= done
            if state.wake_s[job] <= now:
                active = _take_step(program, state, job, now, active)
            soonest = min(soonest, state.wake_s[job])
        for index in range(offered, active):
            queued = offer(links, state.active[index], 1.0, queued)
        reshare(links, queued, now, state.left, state.rate, state.finish_s)
        for index in range(active):
            soonest = min(soonest, state.finish_s[state.active[index]])
        if ended or now >= until_s or soonest == math.inf or logged + jobs > len(state.logged_s):
            break
        now = max(now, soonest)
        active, queued = _retire(program, links, state, now, active)
        offered = active
    for index in range(active):
        transfer = state.active[index]
        if state.rate[transfer] > 0:
            state.left[transfer] = (state.finish_s[transfer] - now) * state.rate[transfer]
    return now, logged
