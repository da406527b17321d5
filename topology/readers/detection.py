"""Telling the foreign text formats apart, by a file's ending or else by how it starts."""

import re
from pathlib import Path

from hocket.formats.documents import text_of
from hocket.formats.errors import InputError
from hocket.formats.tables import find_table
from hocket.topology.readers.cable_list import survey_cable_list
from hocket.topology.readers.headings import HOSTS, cable_columns, host_columns
from hocket.topology.readers.host_table import survey_host_table
from hocket.topology.readers.link_list import HEADER, survey_link_list
from hocket.topology.readers.survey import Supplement, Survey

UNKNOWN = (
    "an unknown kind of file, and not a fabric that Hocket knows: its own YAML or JSON, DOT, "
    "containerlab, an ns-3 or SimAI link list, a Slurm topology, a host table or a cable list, "
    "in UTF-8"
)
_NO_HEADER = (
    f"found no column of hosts ({', '.join(HOSTS)}), and no columns for the two ends of a cable, "
    "such as Device A, Port A, Device B and Port B"
)

_HEAD_BYTES = 65_536
_SLURM = re.compile(r"^[ \t]*(switch|block)name[ \t]*=", re.IGNORECASE | re.MULTILINE)
_DOT = re.compile(r"^[ \t]*(strict\s+)?(di)?graph\b[^{:\n]*(\n[ \t]*)?\{", re.I | re.MULTILINE)
_OWN = re.compile(r"^[ \t{\[\"-]*(fabric|kind|hosts|links|file|topology)\"?[ \t]*:", re.I | re.M)


def survey_text(path: Path, content: bytes, given: Supplement) -> Survey | None:
    """None for YAML and JSON. A reader's library is loaded only for a file that needs it."""
    if not content.strip():
        raise InputError(f"{path}: the file is empty")
    ending = path.suffix.lower()
    if ending in (".json", ".yaml", ".yml"):
        return None
    head = content[:_HEAD_BYTES].decode("utf-8-sig", "ignore").replace("\r", "\n")
    if ending in (".dot", ".gv") or _DOT.search(head):
        from hocket.topology.readers.dot import survey_dot

        return survey_dot(path, text_of(path, content))
    if _SLURM.search(head) or ending == ".conf":
        from hocket.topology.readers.slurm import survey_slurm

        return survey_slurm(path, text_of(path, content))
    is_table = ending in (".csv", ".tsv")
    if not is_table and _OWN.search(head):
        return None
    text = text_of(path, content)
    levels = given.levels or ()
    table = find_table(path, text, lambda row: cable_columns(row) or host_columns(row, levels))
    if table and "a_device" in table.headings:
        return survey_cable_list(path, table)
    if table:
        return survey_host_table(path, table, given.levels)
    if any(HEADER.fullmatch(line.partition("#")[0].strip()) for line in head.split("\n")):
        return survey_link_list(path, text)
    raise InputError(f"{path}: {_NO_HEADER if is_table else UNKNOWN}")
