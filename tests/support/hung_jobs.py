"""A model of a job on GPUs that runs until it hangs, and then leaves flight-recorder dumps.

Programs enter calls ahead of their devices, as far as the next synchronisation. A device runs its
calls in order, and a call ends when it is the next on every member's device.
"""

import pickle
from collections import Counter
from itertools import product
from typing import NamedTuple


class Step(NamedTuple):
    name: str
    group: tuple[int, ...]
    between: tuple[int, ...]
    synchronises: bool = False


def programs(tp, pp, dp):
    """Two iterations of two microbatches, for each rank."""
    rank = {place: number for number, place in enumerate(product(range(pp), range(dp), range(tp)))}
    found = {}
    for (p, d, t), own in rank.items():
        tensor = tuple(rank[p, d, each] for each in range(tp))
        data = tuple(rank[p, each, t] for each in range(dp))
        pipeline = tuple(rank[each, d, t] for each in range(pp))
        steps = []
        for direction in (1, -1) * 2:
            before, after = p - direction, p + direction
            if 0 <= before < pp:
                steps.append(Step("recv", pipeline, (pipeline[before], own)))
            steps.append(Step("_all_gather_base", tensor, tensor))
            steps.append(Step("_reduce_scatter_base", tensor, tensor))
            steps.append(Step("all_reduce", tensor, tensor, synchronises=True))
            if 0 <= after < pp:
                steps.append(Step("send", pipeline, (own, pipeline[after])))
        steps.append(Step("all_reduce", data, data))
        steps.append(Step("all_reduce", tuple(rank.values()), tuple(rank.values()), True))
        found[own] = [step for step in steps * 2 if len(step.group) > 1]
    return found


def run(programs, frozen=(), dead=()):
    """Each rank's calls entered and finished. A fault maps a rank to the call where it stops."""
    frozen, dead = dict(frozen), dict(dead)
    entered, finished = dict.fromkeys(programs, 0), dict.fromkeys(programs, 0)

    def running(rank):
        is_alive = finished[rank] < min(entered[rank], dead.get(rank, len(programs[rank])))
        return programs[rank][finished[rank]] if is_alive else None

    before = None
    while before != (before := (dict(entered), dict(finished))):
        for rank, steps in programs.items():
            while entered[rank] < frozen.get(rank, len(steps)):
                if entered[rank] > finished[rank] and steps[entered[rank] - 1].synchronises:
                    break
                entered[rank] += 1
        for rank in programs:
            if step := running(rank):
                theirs = [running(member) for member in step.between]
                if all(each and each[1:3] == step[1:3] for each in theirs):
                    finished |= {member: finished[member] + 1 for member in step.between}
    return entered, finished


def entry(name, group, number, *, pg_id=0, transfer=0, finished=False, sizes=(8,), **others):
    return {
        "pg_id": pg_id,
        "process_group": (group, "undefined"),
        "collective_seq_id": number,
        "p2p_seq_id": transfer,
        "is_p2p": transfer > 0,
        "profiling_name": f"nccl:{name}",
        "input_sizes": [list(sizes)],
        "input_dtypes": ["Float"],
        "state": "completed" if finished else "scheduled",
        "retired": finished,
    } | others


def dump(groups, entries, counts=()):
    return {
        "pg_config": {
            name: {"desc": "", "ranks": str(list(each))} for name, each in groups.items()
        },
        "pg_status": {
            str(n): {"last_enqueued_collective": count} for n, count in dict(counts).items()
        },
        "entries": list(entries),
    }


def save(folder, dumps):
    folder.mkdir(exist_ok=True)
    for rank, document in dumps.items():
        (folder / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(document, 2))
    return folder


def dumps_of(programs, entered, finished, only_pending):
    names = {
        group: str(n) for n, group in enumerate({s.group for p in programs.values() for s in p}, 1)
    }
    found = {}
    for rank, steps in programs.items():
        own = list(dict.fromkeys(step.group for step in steps))
        counts, entries = Counter(), []
        for index, step in enumerate(steps[: entered[rank]]):
            pg_id, name = own.index(step.group), step.name
            counts[pg_id] += 1
            number, transfer = counts[pg_id], 0
            if name in ("send", "recv"):
                src, dst = map(step.group.index, step.between)
                name = f"send {src}->{dst}" if name == "send" else f"recv {dst}<-{src}"
                number, transfer = 0, number
            is_finished = index < finished[rank]
            if not (only_pending and is_finished):
                flags = {"pg_id": pg_id, "transfer": transfer, "finished": is_finished}
                entries.append(entry(name, names[step.group], number, **flags))
        found[rank] = dump({names[group]: group for group in own}, entries, counts)
    return found
