"""The commands. Each imports its heavy libraries only when it runs, so that help is instant."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hocket.cli import (
    bgp,
    demo,
    drain,
    emulate,
    experiment,
    explain,
    fabric,
    grants,
    headroom,
    history,
    job,
    kubernetes,
    links,
    plan,
    profile,
    route,
    schema,
    serve,
    simulate,
    slurm,
    status,
    store,
    switches,
    trace,
)
from hocket.cli.settings import with_settings

_SECTIONS = {
    "Run a fabric": "serve node fabric drain undrain remove-rules store slurm kubernetes",
    "See what it is doing": "status explain links trace history headroom",
    "Run jobs": "run order job grants plan profile",
    "Predict and measure": "simulate route emulate experiment demo",
    "Set up": "doctor bgp-config schema",
}


class _Sections(TyperGroup):
    """Lists the commands by what they are for."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        formatter.write_heading("Commands")
        width = max(map(len, self.commands))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                room = formatter.width - width - 6
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(room))
                        for name in names.split()
                    ]
                )


app = typer.Typer(
    cls=_Sections,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(fabric.app, name="fabric")
app.add_typer(history.app, name="history")
app.add_typer(job.app, name="job")
app.add_typer(kubernetes.app, name="kubernetes")
app.add_typer(plan.app, name="plan")
app.add_typer(store.app, name="store")
app.command(cls=with_settings())(serve.serve)
app.command(cls=bgp.Flags)(bgp.bgp_config)
app.command(cls=switches.StandIn)(switches.remove_rules)
app.command()(status.status)
app.command()(links.links)
app.command()(grants.grants)
app.command()(slurm.slurm)
app.command()(explain.explain)
app.command()(trace.trace)
app.command("drain")(drain.drain)
app.command("undrain")(drain.undrain)
app.command()(headroom.headroom)
app.command()(profile.profile)
app.command()(route.route)
app.command()(simulate.simulate)
app.command()(emulate.emulate)
app.command()(experiment.experiment)
app.command()(demo.demo)
app.command()(schema.schema)


# These five are listed for the help. `main` handles them itself, since they must not need typer.


@app.callback()
def options(
    _: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Traffic engineering for training fabrics."""


@app.command()
def doctor() -> None:
    """Say what this machine lacks for the agent, the controller and the lab."""


@app.command()
def node() -> None:
    """Send echoes over this server's NICs, and report their state."""


@app.command()
def order() -> None:
    """In a batch script, put Slurm's nodes in the best rank order."""


@app.command()
def run() -> None:
    """Run a training command, and report its collectives to the controller."""
