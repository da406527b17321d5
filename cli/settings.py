"""The daemon's settings as flags, made from their one declaration when a command is used."""

from inspect import Parameter, Signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand
from typer.main import get_command

if TYPE_CHECKING:
    from hocket.controller.settings import Settings

Config = Annotated[
    Path | None,
    typer.Option(help="Read `serve`'s settings from this YAML file. Flags win over it."),
]


def with_settings(names: str = "") -> type[TyperCommand]:
    """Make a kind of command that takes these settings as flags, or else all of them."""

    class Command(TyperCommand):
        _has_flags: bool
        _params: list[Any]

        @property
        def params(self) -> list[Any]:
            if not self._has_flags:
                self._has_flags, self._params = True, [*self._params, *_flags(names)]
            return self._params

        @params.setter
        def params(self, own: list[Any]) -> None:
            self._has_flags, self._params = False, own

    return Command


def _flags(names: str) -> list[Any]:
    """typer makes options only from a function's signature, so it is given one."""
    from hocket.controller.settings import Settings

    fields, holder = Settings.model_fields, typer.Typer(add_completion=False)
    every = [name for name in fields if name not in ("version", "fabric")]
    takes: Any = holder.command()(lambda: None)
    takes.__signature__ = Signature([_flag(name, fields[name]) for name in names.split() or every])
    return get_command(holder).params


def _flag(name: str, field: Any) -> Parameter:
    """A flag's value stays text, and is checked with the file's."""
    kinds = get_args(field.annotation) or [field.annotation]
    is_switch, is_choice = bool in kinds, get_origin(field.annotation) is Literal
    default = "" if is_switch or field.default in (None, "") else f"[default: {field.default}]"
    option = typer.Option(
        None,
        f"--{name}/--no-{name}".replace("_", "-") if is_switch else f"--{name}".replace("_", "-"),
        metavar="|".join(kinds) if is_choice else "FILE" if Path in kinds else "VALUE",
        help=f"{field.description or ''} {default}".strip(),
        expose_value=False,
        callback=_keep,
    )
    kind = bool if is_switch else str
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind | None)


def _keep(context: typer.Context, flag: typer.CallbackParam, value: Any) -> None:
    context.meta.setdefault(__name__, {})[flag.name] = value


def flags_of(context: typer.Context, **more: object) -> dict[str, Any]:
    return {**context.meta[__name__], **more}


def settings_of(context: typer.Context, config: Path | None, **more: object) -> "Settings":
    from hocket.controller.settings import read_settings

    return read_settings(config, flags_of(context, **more))
