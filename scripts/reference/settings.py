"""settings.md, from the controller's settings and the variables that the code reads or sets."""

import re
from argparse import Action

from hocket.agent import launcher
from hocket.cli.json_schemas import json_schema

from .commands import split_default
from .pages import ROOT, Page
from .values import default_of, value_of

_SOURCES = ("agent", "cli", "controller", "integrations", "planning")
_WITHOUT_A_FLAG = {
    "HOCKET_NODE": "This is the scheduler's name for the server, which a rank in a pod needs. The "
    "webhook sets it to the pod's `spec.nodeName`.",
    "HOCKET_SHIM_DIR": "This folder holds a shim that was built elsewhere, for an image that has "
    "no compiler. By default the shim is built into the user's cache.",
}
_SET_BY_LAUNCH = {
    "HOCKET_GENERATION": "This is the grant's generation, which rises with each new set of hosts.",
    "HOCKET_STEPS": "The job must make this many steps in all.",
    "HOCKET_PLAN": "For a job given by its model, this is the parallel plan, as "
    "`hocket plan estimate` reads it.",
}
# Hocket's own processes pass these to each other.
_INTERNAL = ("HOCKET_LAUNCH", "HOCKET_LAUNCHER_PID", "HOCKET_SHIM_SOCKET")


def write() -> Page:
    page = Page("Settings", "controller/settings.py and the help of `hocket run`")
    page.add(
        "## The controller",
        """Each setting is a key of the YAML file that `hocket serve --config` names, and a flag of
        `hocket serve`: `store_lease` is `--store-lease`, and `heal` is `--heal` or `--no-heal`. A
        flag wins over the file. Paths in the file start from its folder. Times and sizes take
        [units](formats.md#values).""",
    )
    keys = json_schema("config")["$defs"]["Settings"]["properties"]
    rows = (
        (f"`{key}`", page.described(key, s.get("description")), value_of(s, str), default_of(s))
        for key, s in keys.items()
    )
    page.table(("key", "meaning", "value", "default"), rows)
    _add_variables(page)
    return page


def _add_variables(page: Page) -> None:
    flags: dict[str, Action] = {}
    for action in launcher._parser()._actions:
        if action.option_strings and action.dest != "help":
            flags.setdefault(f"HOCKET_{action.dest.upper()}", action)
    page.add(
        "## The agent",
        """`hocket run` reads these variables, and `Agent` all but `HOCKET_NICS` and the shim's.
        A flag or an argument wins over its variable. `HOCKET_PACE` is 1 or 0. The commands that
        ask a controller read the first three too, and `hocket serve` the token.""",
    )
    rows = [
        (f"`{name}`", f"`{action.option_strings[0]}`", *split_default(action.help or ""))
        for name, action in flags.items()
    ]
    rows += [(f"`{name}`", "", meaning, "") for name, meaning in _WITHOUT_A_FLAG.items()]
    page.table(("variable", "flag", "meaning", "default"), rows)
    page.add(
        "## A launched job",
        """`hocket job launch` sets torchrun's variables, `CUDA_VISIBLE_DEVICES`, `HOCKET_JOB`,
        `HOCKET_CONTROLLER`, `HOCKET_NICS`, the job's own `HOCKET_TOKEN`, and these.""",
    )
    page.table(("variable", "meaning"), ((f"`{n}`", text) for n, text in _SET_BY_LAUNCH.items()))
    used = {
        name
        for folder in _SOURCES
        for path in (ROOT / folder).rglob("*.py")
        for name in re.findall(r"\bHOCKET_[A-Z_]+\b", path.read_text(encoding="utf-8"))
    }
    page.undocumented += sorted(used - {*flags, *_WITHOUT_A_FLAG, *_SET_BY_LAUNCH, *_INTERNAL})
