"""The cheapest run that finishes one job by its deadline.

A run is one size, or one and then another, with or without a wait between. Plans are made afresh as
jobs come and go, so over its life a job may have many more sizes.
"""

from hocket.planning.scheduling.jobs import TOLERANCE_S
from hocket.planning.scheduling.queue import END, GPUS, ROW, START, Queue
from hocket.planning.scheduling.timeline import Timeline, interval_at, paid_until
from hocket.routing.kernels import Floats, Ints, bulky, inner

MOST_WINDOWS = 32
"""A window is a stretch with room for a size. The first of each size, and the last, are tried."""
_SIZE, _OPENS, _CLOSES = range(3)
_RESCALE_COST = 1.03
"""Each rescale multiplies a run's cost by this, beyond its pause, which keeps plans steady."""
_SLACK_S = TOLERANCE_S / 10


@inner
def find_run(
    queue: Queue, job: int, line: Timeline, most: float, windows: Ints, run: Floats
) -> bool:
    """Write the cheapest run's bookings to `run`, if one costs less than `most`."""
    count, least = _find_windows(queue, job, line, windows), most
    for at in range(count):
        least = _one_size(queue, job, line, windows[at], least, run)
    for at in range(count):
        if not at or windows[at, _SIZE] != windows[at - 1, _SIZE]:
            least = _two_sizes(queue, job, line, windows[at], windows[:count], least, run)
    return least < most


@inner
def _find_windows(queue: Queue, job: int, line: Timeline, windows: Ints) -> int:
    count, intervals = 0, interval_at(line, queue.due[job]) + 1
    for size in range(queue.first[job], queue.first[job + 1]):
        free, opens, limit = line.free[queue.rows[size]], 0, count + MOST_WINDOWS
        for at in range(intervals + 1):
            if at < intervals and free[at] >= queue.gpus[size]:
                continue
            length_s = _closing(queue, job, line, at) - line.times[min(opens, intervals - 1)]
            if opens < at and (length_s > queue.pause_later_s[job] or not opens):
                count = min(count + 1, limit)
                window = windows[count - 1]
                window[_SIZE], window[_OPENS], window[_CLOSES] = size, opens, at
            opens = at + 1
    return count


@inner
def _closing(queue: Queue, job: int, line: Timeline, interval: int) -> float:
    due = queue.due[job]
    return float(min(line.times[interval], due) if interval < line.length[0] else due)


@inner
def _pause_s(queue: Queue, job: int, size: int, interval: int) -> float:
    return float(queue.pause_later_s[job] if interval else queue.pause_now_s[size])


@inner
def _upheaval(queue: Queue, job: int, size: int, interval: int) -> float:
    held = queue.held[job]
    return _RESCALE_COST if held >= 0 and (interval or size != held) else 1.0


@inner
def _write(queue: Queue, booking: Floats, size: int, start: float, end: float) -> None:
    booking[START], booking[END] = start, end
    booking[ROW], booking[GPUS] = queue.rows[size], queue.gpus[size]


@inner
def _one_size(
    queue: Queue, job: int, line: Timeline, window: Ints, least: float, run: Floats
) -> float:
    size, closes = window[_SIZE], _closing(queue, job, line, window[_CLOSES])
    row, last = queue.rows[size], window[_OPENS]
    for first in range(window[_OPENS], window[_CLOSES]):
        start = line.times[first]
        end = start + max(_pause_s(queue, job, size, first) + queue.seconds[size], _SLACK_S)
        if end > closes + _SLACK_S or start >= closes:
            break
        end = min(end, closes)
        while last + 1 < window[_CLOSES] and line.times[last + 1] <= end:
            last += 1
        paid = line.paid[row, last] + line.price[row, last] * (end - line.times[last])
        cost = (
            queue.gpus[size] * (paid - line.paid[row, first]) * _upheaval(queue, job, size, first)
        )
        if cost < least:
            least = cost
            _write(queue, run[0], size, start, end)
            run[1, START] = run[1, END] = run[1, ROW] = run[1, GPUS] = 0.0
    return least


@bulky
def _two_sizes(
    queue: Queue, job: int, line: Timeline, lead: Ints, windows: Ints, least: float, run: Floats
) -> float:
    """Start as the `lead` window opens, and finish in any other."""
    first, start = lead[_SIZE], line.times[lead[_OPENS]]
    working = start + _pause_s(queue, job, first, lead[_OPENS])
    lead_closes, first_s = _closing(queue, job, line, lead[_CLOSES]), queue.seconds[first]
    row, upheaval = queue.rows[first], _upheaval(queue, job, first, lead[_OPENS]) * _RESCALE_COST
    for at in range(len(windows)):
        second, opens = windows[at, _SIZE], line.times[windows[at, _OPENS]]
        closes, second_s = _closing(queue, job, line, windows[at, _CLOSES]), queue.seconds[second]
        spare_s = closes - queue.rescale_s - working
        if (second == first and opens == start) or spare_s < min(first_s, second_s):
            continue
        # The first size stops when its room ends, when the second's begins, or as early or as late
        # as the second can then make up for.
        share = 1 - (closes - opens - queue.rescale_s) / second_s
        balanced = (spare_s - second_s) / (first_s - second_s) if first_s != second_s else 0.0
        for stop in (lead_closes, opens, working + share * first_s, working + balanced * first_s):
            left, resume = 1 - (stop - working) / first_s, max(stop, opens)
            end = resume + queue.rescale_s + left * second_s
            if not working < stop <= lead_closes or left <= 0 or end > closes + _SLACK_S:
                continue
            end, other = min(end, closes), queue.rows[second]
            cost = queue.gpus[first] * (paid_until(line, row, stop) - line.paid[row, lead[_OPENS]])
            if cost >= least or end <= resume:
                continue
            paid = paid_until(line, other, end) - paid_until(line, other, resume)
            cost = (cost + queue.gpus[second] * paid) * upheaval
            if cost < least:
                least = cost
                _write(queue, run[0], first, start, stop)
                _write(queue, run[1], second, resume, end)
    return least
