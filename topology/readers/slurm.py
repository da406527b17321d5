"""Slurm's topology.conf, and what `scontrol show topology` prints."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hocket.formats.errors import InputError, suggest
from hocket.formats.hostlists import expand
from hocket.topology.readers.survey import Survey, Wire, some_of
from hocket.topology.wiring import MAX_LINKS

_KEYS = ("SwitchName", "Switches", "Nodes", "LinkSpeed", "Level")
_BLOCK_KEYS = ("BlockName", "BlockSizes", "BlockIndex", "BlockSize", "AggregatedBlock")
_SETTING = re.compile(r"\b(\w+)\s*=")
_MOST_NAMES = 2 * MAX_LINKS


class SlurmSwitch(NamedTuple):
    """A switch of a tree, or a block, which has only nodes."""

    place: str
    nodes: list[str]
    children: list[str]
    level: int = 0


class Definitions(dict[str, SlurmSwitch]):
    """The switches or the blocks of one file, by name."""

    _names = 0

    def add(self, place: str, name: str, nodes: str, children: str = "", level: int = 0) -> None:
        if name in self:
            raise InputError(f"{name!r} is defined twice")
        own = self[name] = SlurmSwitch(place, expand(nodes), expand(children), level)
        self._names += len(own.nodes) + len(own.children)
        if self._names > _MOST_NAMES:
            raise InputError(f"the lists so far have more than {_MOST_NAMES:,} names")


def survey_slurm(path: Path, text: str) -> Survey:
    survey = Survey(path, "slurm", is_outline=True)
    switches, blocks, sizes = _definitions(survey, text)
    if switches and blocks:
        raise survey.error("", "has both switches and blocks; a topology is one or the other")
    return add_tree(survey, switches or tree_of_blocks(survey, blocks, sizes))


def add_tree(survey: Survey, switches: dict[str, SlurmSwitch]) -> Survey:
    for name, switch in switches.items():
        # Above the leaves, scontrol lists all the nodes below as well.
        is_leaf = not switch.children and not switch.level
        for node in switch.nodes if is_leaf else ():
            if node in switches:
                raise survey.error(switch.place, f"{node!r} is both a node and a switch")
            survey.hosts[node] = node
            survey.wires.append(Wire(node, name, switch.place))
        for child in switch.children or ([] if is_leaf else _held_by(switch, switches)):
            if child not in switches:
                cause = f"there is no switch {child!r}{suggest(child, switches)}"
                raise survey.error(switch.place, cause)
            survey.wires.append(Wire(child, name, switch.place))
    if empty := [name for name, each in switches.items() if not each.nodes and not each.children]:
        survey.notes.append(f"Nothing is listed under {some_of(empty)}.")
    listed = dict.fromkeys(node for switch in switches.values() for node in switch.nodes)
    if loose := [node for node in listed if node not in survey.hosts]:
        survey.notes.append(f"Left out {len(loose)} nodes that no leaf lists: {some_of(loose)}.")
    return survey


def tree_of_blocks(
    survey: Survey, blocks: dict[str, SlurmSwitch], sizes: Sequence[int]
) -> dict[str, SlurmSwitch]:
    """A leaf for each block, a switch over each run that makes a larger size, and a top."""
    if not blocks:
        return {}
    tree, row = dict(blocks), list(blocks)
    survey.racks = {node: name for name, block in blocks.items() for node in block.nodes}
    for smaller, size in pairwise(sizes):
        together = size // smaller if smaller else 0
        if together < 2 or size % smaller or together & (together - 1):
            cause = f"each block size is the one before times a power of two, and {size} is not"
            raise survey.error("", cause)
        runs = [row[first : first + together] for first in range(0, len(row), together)]
        if len(runs) > 1:
            row = [f"blocks-of-{size}/{number}" for number in range(len(runs))]
            tree |= {name: SlurmSwitch("", [], run) for name, run in zip(row, runs, strict=True)}
    if len(row) > 1:
        tree["blocks/all"] = SlurmSwitch("", [], row)
    survey.notes.append(
        "A block topology names no switches. Each block and each larger group of blocks stands in "
        "for one, which serves for placing jobs but is not the network's wiring."
    )
    return tree


def _held_by(parent: SlurmSwitch, switches: dict[str, SlurmSwitch]) -> list[str]:
    """The children of a switch for which scontrol gave only a level and nodes."""
    below = set(parent.nodes)
    return [
        name
        for name, switch in switches.items()
        if switch.level == parent.level - 1 and switch.nodes and below.issuperset(switch.nodes)
    ]


def _definitions(survey: Survey, text: str) -> tuple[Definitions, Definitions, list[int]]:
    """The switches, the blocks, and the sizes of the groups of blocks."""
    switches, blocks, sizes, has_speeds = Definitions(), Definitions(), set[int](), False
    for place, line in _lines(text):
        try:
            settings = _settings(line)
            sizes.update(block_sizes(settings.get("BlockSizes", settings.get("BlockSize", ""))))
            if not settings and not switches and not blocks:
                continue  # A title, or the prompt at which scontrol was run.
            if "AggregatedBlock" in settings or settings.keys() == {"BlockSizes"}:
                continue
            key, defined = (
                ("BlockName", blocks) if "BlockName" in settings else ("SwitchName", switches)
            )
            if len(settings.get(key, "").split()) != 1:
                raise InputError(f"expected {key}=NAME, with Nodes= or Switches=")
            if not re.fullmatch(r"[0-9]{1,2}", level := settings.get("Level", "0")):
                raise InputError(f"Level={level} is not a small number")
            nodes, children = settings.get("Nodes", ""), settings.get("Switches", "")
            defined.add(place, settings[key], nodes, children, int(level))
        except InputError as error:
            raise survey.error(place, error) from None
        has_speeds |= settings.get("LinkSpeed", "1") != "1"
    if has_speeds:
        survey.notes.append("LinkSpeed has no unit in Slurm, so it is not used.")
    return switches, blocks, sorted(sizes)


def block_sizes(text: str) -> list[int]:
    sizes = text.replace(",", " ").split()
    if not all(re.fullmatch(r"[1-9][0-9]{0,6}", size) for size in sizes):
        raise InputError(f"{text[:40]!r} is not a list of block sizes, such as 18,72")
    return list(map(int, sizes))


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Without comments, and with those that end in a backslash joined to the next."""
    held, first = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        first = first if held else number
        held += line.partition("#")[0].strip()
        if held.endswith("\\"):
            held = held[:-1]
        elif held:
            yield f"line {first}", held
            held = ""


def _settings(line: str) -> dict[str, str]:
    if line.lower().startswith("include "):
        raise InputError("Include is not followed; give the output of `scontrol show topology`")
    known, settings = {key.lower(): key for key in (*_KEYS, *_BLOCK_KEYS)}, {}
    _, *parts = _SETTING.split(line)
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        if key.lower() not in known:
            raise InputError(f"unknown key {key[:40]!r}{suggest(key, known.values())}")
        if known[key.lower()] in settings:
            raise InputError(f"{key} is given twice")
        settings[known[key.lower()]] = value.strip().strip('"').replace("(null)", "")
    return settings
