"""`hocket store`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli.options import Json
from hocket.cli.output import print_json
from hocket.cli.settings import Config, settings_of, with_settings

if TYPE_CHECKING:
    from hocket.controller.settings import Settings

app = typer.Typer(
    help="Back up or restore the controller's state.", no_args_is_help=True, rich_markup_mode=None
)

File = Annotated[Path, typer.Argument(help="The backup is in this file.")]
_Command = with_settings("store history store_ca store_cert store_key insecure")


@app.command(cls=_Command)
def backup(
    context: typer.Context, file: File, config: Config = None, as_json: Json = False
) -> None:
    """Write the store's state and the history to a file. The controller may be running."""
    from hocket.controller.store.backup import back_up

    _run(settings_of(context, config), partial(back_up, file=file), "backed up", as_json)


@app.command(cls=_Command)
def restore(
    context: typer.Context,
    file: File,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard what the store and the history hold now.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Put a backup into an empty store of either kind. No controller may be using it."""
    from hocket.controller.store import backup

    work = partial(backup.restore, file=file, replace=replace)
    _run(settings_of(context, config), work, "restored", as_json)


def _run(settings: "Settings", work: Callable[..., Any], done: str, as_json: bool) -> None:
    import asyncio

    from hocket.controller.store.base import StoreError
    from hocket.controller.store.location import locate

    location = locate(settings)
    try:
        copied = asyncio.run(work(location, history=settings.history_path))
    except StoreError as error:
        sys.exit(f"hocket: {error}")
    entries, jobs, history = len(copied.state), copied.jobs, copied.history
    if as_json:
        print_json({"store": str(location), "jobs": jobs, "entries": entries, "history": history})
    else:
        print(f"{done} {location}: {entries} entries, {jobs} of them jobs; history: {history}")
