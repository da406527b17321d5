"""Reading a job's step from a line of its output."""

import re

_STEP = re.compile(r"(?i)(?<![\w./-])(?:step|iteration):? +(\d+)")
_BAR = re.compile(r"(?<![\d.])(\d{1,16})/(\d{1,16}) \[[\d:]+<")
"""tqdm's `450/1000 [00:10<00:12, ...]`, with or without the bar before it."""


def step_in(line: str, steps: float, pattern: re.Pattern[str] | None = None) -> int | None:
    """The step that a line tells of, in a job of so many `steps`.

    A progress bar counts only if its total is the job's, since the same job also draws bars for
    loading, evaluating and saving.
    """
    if pattern is None and (bar := _BAR.search(line)) and int(bar[2]) == steps:
        digits = bar[1]
    else:
        digits = (found[1] or "") if (found := (pattern or _STEP).search(line)) else ""
    is_step = digits.isdecimal() and len(digits) < 17 and int(digits) <= steps
    return int(digits) if is_step else None
