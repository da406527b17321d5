"""A sweep's headline: who is fastest, and who beats the baseline. Only clear differences count."""

from collections.abc import Mapping, Sequence

from hocket.experiments.grid import Point, name_of
from hocket.experiments.summaries import Summary, differences, leaders

_MOST_NAMED = 4


def verdict(overall: Sequence[Summary], at: Mapping[Point, Sequence[Summary]]) -> str:
    """The first of `overall` is the baseline. `at` has the summaries of each setting."""
    best = leaders(overall)
    if not best:
        return "No job finished an iteration, so there is no winner."
    if not differences(overall):
        return f"Only {best[0]} was run, so there is nothing to compare it with."
    scope = "Over all settings" if len(at) > 1 else "In this scenario"
    ranking = _tie(overall, best) if len(best) > 1 else _win(overall)
    return f"{scope}, {ranking}{_upsets(at, best)}.{_against_baseline(overall, best)}"


def _win(overall: Sequence[Summary]) -> str:
    faster, slower, saving = differences(overall)[0]
    next_best = ", the next best" * (len(overall) > 2)
    return f"{faster} wins, with {saving:.1%} less time than {slower}{next_best}"


def _tie(overall: Sequence[Summary], best: Sequence[str]) -> str:
    clear = [each for each in differences(overall) if each.saving.is_clear]
    wins = {(each.faster, each.slower) for each in clear}
    beaten = [each.policy for each in overall if all((own, each.policy) in wins for own in best)]
    if not beaten:
        return f"there is no clear winner among {_listed(best)}"
    together = "both" if len(best) == 2 else "all"
    return f"{_listed(best)} tie for first, and {together} beat {_listed(beaten)}"


def _upsets(at: Mapping[Point, Sequence[Summary]], best: Sequence[str]) -> str:
    upsets = [point for point, each in at.items() if {*best}.isdisjoint(leaders(each) or best)]
    if not upsets:
        return ""
    others = f", and {len(upsets) - 1} more settings have other winners" * (len(upsets) > 1)
    return f"; but {leaders(at[upsets[0]])[0]} is fastest with {name_of(upsets[0])}{others}"


def _against_baseline(overall: Sequence[Summary], best: Sequence[str]) -> str:
    """It is empty where the ranking has said it already."""
    baseline = overall[0]
    if len(overall) == 2 or best == [baseline.policy] or not baseline.slowdown:
        return ""
    savings = [
        f"{each.faster} saves {each.saving:.1%}"
        for each in differences(overall)
        if each.slower == baseline.policy and each.saving.is_clear
    ]
    if not savings:
        return f" No policy clearly beats the baseline, {baseline.policy}."
    return f" Against the baseline, {baseline.policy}: {_listed(savings)}."


def _listed(items: Sequence[str]) -> str:
    if len(items) > _MOST_NAMED + 1:
        items = [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
