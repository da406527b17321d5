"""Slurm's topology.yaml: a list of named topologies, each a tree, blocks or flat."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hocket.formats.documents import keys_of
from hocket.formats.errors import FieldError, InputError, Location, suggest
from hocket.formats.schema import Name, Schema, validate
from hocket.topology.readers.slurm import Definitions, add_tree, tree_of_blocks
from hocket.topology.readers.survey import HostList, Survey


class _Switch(Schema):
    switch: Name
    children: HostList = ""
    nodes: HostList = ""


class _Block(Schema):
    block: Name
    nodes: HostList = ""


class _Tree(Schema):
    switches: tuple[_Switch, ...]


class _Blocks(Schema):
    block_sizes: tuple[Annotated[int, Field(ge=1, le=10**6)], ...] = ()
    blocks: tuple[_Block, ...]


class _Topology(Schema):
    topology: Name
    cluster_default: bool = False
    tree: _Tree | None = None
    block: _Blocks | None = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        """The other kinds, such as flat, have no shape to read, and may stand beside these.

        `scontrol show topoconf` prints `flat` for each topology, and `{}` for the other kinds.
        """
        keys = {key: value for key, value in keys_of(data).items() if key != "flat" and value != {}}
        if keys.keys() & {"tree", "block"}:
            return keys
        return {key: keys[key] for key in keys if key in cls.model_fields} if keys else data


def survey_slurm_yaml(path: Path, entries: list[Any], wanted: str | None) -> Survey:
    """The topology named `wanted`, or else the cluster's default, or the first with a shape."""
    survey, shaped = Survey(path, "slurm", is_outline=True), []
    for index, entry in enumerate(entries):
        try:
            topology = validate(_Topology, entry)
        except FieldError as error:
            raise error.within(index) from None
        if topology.tree or topology.block:
            shaped.append((index, topology))
    names = [topology.topology for _, topology in shaped]
    if not names:
        raise survey.error("", "no topology here has a `tree` or a `block`")
    if wanted and wanted not in names:
        cause = f"no tree or block topology is named {wanted!r}{suggest(wanted, names)}"
        raise survey.error("", cause)
    index, chosen = max(
        shaped, key=lambda each: (each[1].topology == wanted, each[1].cluster_default)
    )
    if len(entries) > 1:
        survey.notes.append(
            f"Read {chosen.topology!r}, of {len(entries)} topologies; see `slurm_topology`."
        )
    if chosen.block:
        rows = [(each.block, each.nodes, "") for each in chosen.block.blocks]
        blocks = _defined((index, "block", "blocks"), rows)
        return add_tree(
            survey, tree_of_blocks(survey, blocks, sorted(set(chosen.block.block_sizes)))
        )
    switches = chosen.tree.switches if chosen.tree else ()
    rows = [(each.switch, each.nodes, each.children) for each in switches]
    return add_tree(survey, _defined((index, "tree", "switches"), rows))


def _defined(location: Location, rows: Sequence[tuple[str, str, str]]) -> Definitions:
    """From rows of a name, its nodes and its children."""
    defined = Definitions()
    for index, (name, nodes, children) in enumerate(rows):
        try:
            defined.add(f"under {name}", name, nodes, children)
        except InputError as error:
            raise FieldError((*location, index), str(error)) from None
    return defined
