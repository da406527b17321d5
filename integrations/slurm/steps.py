"""How many tasks an srun would start on each node of its allocation, where that is certain.

A hostfile overrides srun's own flags without a word, so a step that might be laid out in any other
way is left alone.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

_COUNTS = {
    "-n": "tasks",
    "--ntasks": "tasks",
    "-N": "nodes",
    "--nodes": "nodes",
    "--ntasks-per-node": "each",
    "--tasks-per-node": "each",
}
_LAYOUT = re.compile(
    r"-[wxrmFZ]|--(nt|ta(?!sk-)|nod|dis(?!a)|exclud|rela|het|pack|spread|use-min|jobid|no-a)"
)
"""The flags that choose nodes or spread tasks, in any abbreviation that srun takes."""
_LAYOUT_VARIABLES = "SLURM_HOSTFILE", "SLURM_DISTRIBUTION", "SLURM_HET_SIZE", "SLURM_NTASKS_PER_GPU"
_SWITCHES = re.compile(
    r"--(label|unbuffered|verbose|quiet|overlap|exact|exclusive|kill-on-bad-exit|pty|no-.*)"
)
_SHORT_SWITCHES = "EHlOQsuvVX"
_SHORT_OPTIONAL = "IkK"


class UnknownLayoutError(Exception):
    pass


def tasks_per_node(arguments: Sequence[str], nodes: int, environ: Mapping[str, str]) -> int:
    """`arguments` are all the words after `srun`."""
    if ":" in arguments:
        raise UnknownLayoutError("the step is heterogeneous")
    if names := [name for name in _LAYOUT_VARIABLES if environ.get(name)]:
        raise UnknownLayoutError(f"{names[0]} is set")
    flags, given = dict(_flags(arguments)), {}
    for flag, value in flags.items():
        if flag in _COUNTS and re.fullmatch("[0-9]{1,7}", value):
            given[_COUNTS[flag]] = int(value)
        elif flag in _COUNTS or _LAYOUT.match(flag):
            raise UnknownLayoutError(f"srun has {flag}")
    if given.get("nodes", nodes) != nodes:
        raise UnknownLayoutError("the step has only some of the job's nodes")
    tasks = given.get("tasks") or _number(environ, "SLURM_NTASKS")
    each = given.get("each") or _number(environ, "SLURM_NTASKS_PER_NODE")
    if not (tasks or each):
        if "--gpus-per-task" in flags or environ.get("SLURM_GPUS_PER_TASK"):
            raise UnknownLayoutError("its count of tasks is not given")
        return 1
    if not each and re.fullmatch(rf"[0-9]+\(x{nodes}\)", environ.get("SLURM_TASKS_PER_NODE", "")):
        each = tasks // nodes
    if not each or (tasks and tasks != each * nodes):
        raise UnknownLayoutError("its nodes may not all have as many tasks")
    return each


def _flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """srun's own flags and their values.

    A long flag that is not known is taken to have a value. At worst, some of the command's flags
    are then read as srun's.
    """
    words = list(reversed(arguments))
    while words and words[-1].startswith("-") and (word := words.pop()) != "--":
        if word.startswith("--"):
            flag, has_value, value = word.partition("=")
            takes_next = not (has_value or _SWITCHES.fullmatch(flag))
        else:
            letters = word[1:].lstrip(_SHORT_SWITCHES)
            flag, value = f"-{letters[:1]}", letters[1:]
            takes_next = len(letters) == 1 and letters not in _SHORT_OPTIONAL
        if takes_next and words and not words[-1].startswith("-"):
            value = words.pop()
        yield flag, value


def _number(environ: Mapping[str, str], name: str) -> int:
    return int(text) if (text := environ.get(name, "")).isdecimal() else 0
