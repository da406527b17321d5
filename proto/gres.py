"""Slurm's notation for GPUs, which both its bridge and the launcher read."""

import re
from collections import Counter

_NOTES = re.compile(r"\([^)]*\)")
_GPUS = re.compile(r"(?:gres[:/])?gpu((?:[:=][^:=]+){0,3})")
_COUNT = re.compile("[0-9]{1,6}")


def gpus_by_type(text: str) -> Counter[str]:
    """From text such as `gpu:3090:4(S:0-1)` or `gres/gpu=2`. GPUs of no type have the empty one.

    A last number is the count, so a type that is all digits always has a count after it.
    """
    gpus = Counter[str]()
    for item in _NOTES.sub("", text).split(","):
        if found := _GPUS.fullmatch(item.strip()):
            words = [word for word in re.split("[:=]", found[1])[1:] if word != "no_consume"]
            count = int(words.pop()) if words and _COUNT.fullmatch(words[-1]) else 1
            gpus[words[0] if words else ""] += count
    return gpus
