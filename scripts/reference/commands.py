"""commands.md, from the typer app and from the commands that parse their own arguments."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from inspect import cleandoc, unwrap
from typing import Any, get_args, get_type_hints

from typer.main import get_command

from hocket.agent import launcher
from hocket.agent.node import main as node
from hocket.cli import doctor, fabric_options
from hocket.cli.app import _SECTIONS, app
from hocket.controller.settings import Settings
from hocket.integrations.slurm import order

from .pages import Page, bounds, codes, link, number

_PARSERS = {"run": launcher, "node": node, "order": order, "doctor": doctor}
_PLACEHOLDERS = {"Path": "PATH", "int": "N", "float": "NUMBER"}
# Flags that several commands share are listed once, as the named command has them.
_SHARED = {
    "Flags that find the controller": ("status", ("address", "token", "ca_file")),
    "Flags for what a fabric's file lacks": ("fabric show", tuple(fabric_options._FLAGS)),
}


@dataclass(frozen=True)
class _Argument:
    name: str
    spelling: str
    meaning: str | None
    default: str = ""
    limits: str = ""


@dataclass(frozen=True)
class _Command:
    name: str
    usage: str
    about: str
    arguments: list[_Argument]
    settings: list[str]


def write() -> Page:
    page = Page("Commands", "the commands' help")
    root: Any = get_command(app)
    sections = {
        title: [each for name in names.split() for each in _commands(name, root.commands[name])]
        for title, names in _SECTIONS.items()
    }
    page.add(
        """Every command takes `--help`. `hocket --version` prints the version, and
        `hocket --install-completion` sets up the shell's completion. Bad input exits with 2, and
        with one message that names the place and the cause. Times, sizes and rates take
        [units](formats.md#values)."""
    )
    by_name = {each.name: each for commands in sections.values() for each in commands}
    rows = (
        (link(f"`{name}`", f"hocket {name}"), each.about.split("\n\n")[0])
        for name, each in by_name.items()
    )
    page.table(("command", "what it does"), rows)
    shared = {}
    for title, (name, flags) in _SHARED.items():
        shared[title] = [each for each in by_name[name].arguments if each.name in flags]
        page.add(f"## {title}")
        _add_arguments(page, name, shared[title])
    for title, commands in sections.items():
        page.add(f"## {title}")
        for command in commands:
            _add_command(page, command, shared)
    return page


def _add_command(page: Page, command: _Command, shared: dict[str, list[_Argument]]) -> None:
    page.described(command.name, command.about)
    usage = f"```text\nhocket {command.name} {command.usage}\n```"
    page.add(f"### hocket {command.name}", usage, command.about)
    taken = [title for title, flags in shared.items() if {*flags} <= {*command.arguments}]
    listed = {flag for title in taken for flag in shared[title]}
    _add_arguments(page, command.name, [each for each in command.arguments if each not in listed])
    page.add(*(f"It also takes the {link(title.lower(), title)}." for title in taken))
    if command.name == "serve":
        page.add("Each of the controller's [settings](settings.md) is a flag too.")
    elif command.settings:
        page.add(f"It also takes these [settings](settings.md): {codes(command.settings)}.")


def _add_arguments(page: Page, command: str, arguments: list[_Argument]) -> None:
    rows = (
        (a.spelling, page.described(f"{command} {a.spelling}", a.meaning), a.default, a.limits)
        for a in arguments
    )
    page.table(("argument", "meaning", "default", "limits"), rows)


def _commands(name: str, command: Any) -> Iterator[_Command]:
    if name in _PARSERS:
        yield _from_argparse(name, _PARSERS[name]._parser())
    elif hasattr(command, "commands"):
        for word, each in command.commands.items():
            yield from _commands(f"{name} {word}", each)
    else:
        yield _from_typer(name, command)


def _from_typer(name: str, command: Any) -> _Command:
    types = get_type_hints(unwrap(command.callback))
    settings = [p for p in command.params if p.name in Settings.model_fields.keys() - types.keys()]
    own = [p for p in command.params if p not in settings and not p.hidden]
    arguments = [_typer_argument(each, types[each.name]) for each in own]
    usage = [
        _positional(each) if each.required else f"[{_positional(each)}]"
        for each in own
        if each.param_type_name == "argument"
    ]
    about = cleandoc(command.help or "")
    flags = [each.opts[0] for each in settings]
    return _Command(name, " ".join(["[OPTIONS]", *usage]), about, arguments, flags)


def _positional(param: Any) -> str:
    word: str = (param.metavar or param.name.upper()).strip("[]")
    return f"{word}..." if param.nargs == -1 and "..." not in word else word


def _typer_argument(param: Any, annotation: Any) -> _Argument:
    while get_args(annotation):
        annotation = get_args(annotation)[0]
    limits = bounds(*(None if end is None else number(end) for end in (param.min, param.max)))
    if issubclass(annotation, Enum):
        limits = codes(choice.value for choice in annotation)
    meaning, default = split_default(param.help or "")
    if param.param_type_name == "argument":
        spelling = f"`{_positional(param)}`"
    elif annotation is bool:
        spelling = codes([*param.opts, *param.secondary_opts])
    else:
        value = param.metavar or _PLACEHOLDERS.get(annotation.__name__, "TEXT")
        spelling = codes(f"{flag} {value}" for flag in param.opts)
    default = "required" if param.required else default or _shown(param.default)
    return _Argument(param.name, spelling, meaning, _after_variable(param.envvar, default), limits)


def _from_argparse(name: str, parser: argparse.ArgumentParser) -> _Command:
    arguments, usage = [], ["[OPTIONS]"]
    for action in parser._actions:
        if action.help == argparse.SUPPRESS or action.dest == "help":
            continue
        value = action.metavar or _PLACEHOLDERS.get(getattr(action.type, "__name__", ""), "TEXT")
        flags = [flag if action.nargs == 0 else f"{flag} {value}" for flag in action.option_strings]
        if not flags:
            usage.append(f"[{action.dest.upper()}]")
        meaning, default = split_default(action.help or "")
        meaning, _, variable = meaning.partition(" [env: ")
        default = _after_variable(variable.rstrip("]"), default or _shown(action.default))
        spelling, limits = codes(flags or [action.dest.upper()]), codes(action.choices or ())
        arguments.append(_Argument(action.dest, spelling, meaning, default, limits))
    about = "\n\n".join(filter(None, (parser.description, parser.epilog)))
    own_usage = (parser.usage or "").removeprefix("%(prog)s ")
    return _Command(name, own_usage or " ".join(usage), about, arguments, [])


def split_default(text: str) -> tuple[str, str]:
    """Split a flag's help from the default that it ends with, if it does."""
    found = re.fullmatch(r"(.*) \[default: (.*)\]", text, re.DOTALL)
    return (found[1], found[2]) if found else (text, "")


def _after_variable(variable: str | None, default: str) -> str:
    return ", or else ".join(filter(None, (variable and f"`${variable}`", default)))


def _shown(default: Any) -> str:
    if default is None or default is False or default in ("", [], ()):
        return ""
    if default is True:
        return "on"
    return f"`{default.value if isinstance(default, Enum) else default}`"
