"""Collectives that the members of a group called differently."""

from collections import defaultdict
from collections.abc import Iterator

from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.positions import Call, Positions, name_ranks


def find_mismatches(job: Positions) -> dict[str, Incident]:
    """The first mismatch in each group, by the group's name. Later ones only follow from it."""
    callers: dict[tuple[str, int], dict[Call, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, position in job.ranks.items():
        for call in (*position.finished, *position.pending):
            if call.peer is None:
                callers[call.key][Call(*call.key, call.name, payload=call.payload)].append(rank)
    found: dict[str, Incident] = {}
    for (group, _), versions in sorted(callers.items()):
        if len(versions) > 1 and group not in found:
            found[group] = _incident(job, versions)
    return found


def _incident(job: Positions, versions: dict[Call, list[int]]) -> Incident:
    """The majority is taken to be right. With no majority, every caller is listed."""
    by_votes = sorted(versions, key=lambda call: len(versions[call]))
    *odd, usual = by_votes
    if len(versions[odd[-1]]) == len(versions[usual]):
        odd = by_votes
    where = f"collective {usual.sequence} of {job.groups[usual.group].title}"
    summary = f"in {where}, {', but '.join(_clauses(by_votes, versions))}"
    return Incident.of_ranks("mismatch", (rank for c in odd for rank in versions[c]), summary)


def _clauses(calls: list[Call], callers: dict[Call, list[int]]) -> Iterator[str]:
    names_differ = len({call.name for call in calls}) == len(calls)
    for call in calls:
        payload = "" if names_differ or not call.payload else f" on {call.payload}"
        yield f"{name_ranks(callers[call])} called {call.name}{payload}"
