"""`hocket kubernetes`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from hocket.cli import remote
from hocket.cli.options import parsed
from hocket.formats.errors import InputError
from hocket.formats.units import parse_seconds

app = typer.Typer(
    help="Join the controller to a Kubernetes cluster.", no_args_is_help=True, rich_markup_mode=None
)


def _time(meaning: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="TIME", help=meaning)
    return option


def _stop_on_sigterm() -> None:
    """A container's first process ignores a signal that it has no handler for."""
    import signal
    import sys

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


@app.command()
def bridge(
    labels: Annotated[
        str,
        typer.Option(
            metavar="KEYS", help="Label nodes with these topology keys, from the leaves up."
        ),
    ] = "hocket/leaf,hocket/spine,hocket/core",
    hypernodes: Annotated[
        bool, typer.Option("--hypernodes", help="Write Volcano's HyperNodes too.")
    ] = False,
    taint: Annotated[
        bool, typer.Option("--taint", help="Keep new pods off a node whose NIC is at fault.")
    ] = False,
    max_out: Annotated[
        str,
        typer.Option(
            metavar="N|N%", help="Taint at most this many nodes at once, as a count or a share."
        ),
    ] = "5%",
    confirm_after: Annotated[
        str, _time("Act on a fault only once it has lasted this long.")
    ] = "10s",
    recover_after: Annotated[
        str, _time("Count a fault as over once it has been gone for this long.")
    ] = "120s",
    every: Annotated[str, _time("Ask the controller for its incidents this often.")] = "2s",
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
) -> None:
    """Keep the controller told of the cluster's jobs, and the cluster of the fabric."""
    from hocket.integrations.health import Cap, ServerHealth
    from hocket.integrations.kubernetes.api import Api
    from hocket.integrations.kubernetes.cluster import Cluster, Options
    from hocket.integrations.kubernetes.keys import label_keys
    from hocket.integrations.scheduler import Bridge

    cap = parsed("max-out", Cap.parse, max_out)
    options = Options(parsed("labels", label_keys, labels), hypernodes, cap if taint else None)
    health = ServerHealth(
        parsed("confirm-after", parse_seconds, confirm_after),
        parsed("recover-after", parse_seconds, recover_after),
    )
    every_s = parsed("every", parse_seconds, every)
    logging.basicConfig(format="hocket: %(message)s", level=logging.INFO)
    _stop_on_sigterm()
    with remote.controller(address, token, ca_file) as stub:
        Bridge(Cluster(Api.of_this_cluster(), options), stub, health).follow(every_s)


@app.command()
def webhook(
    image: Annotated[str, typer.Option(help="Pods copy the agent from this image of Hocket.")],
    controller: Annotated[str, typer.Option(help="Pods reach the controller at this address.")],
    ca_file: Annotated[Path, typer.Option(help="This CA signed the controller's certificate.")],
    key_file: Annotated[Path, typer.Option(help="Derive jobs' tokens from the key in this file.")],
    tls_cert: Annotated[Path, typer.Option(help="This PEM file holds the webhook's certificate.")],
    tls_key: Annotated[
        Path, typer.Option(help="This file holds the private key of the webhook's certificate.")
    ],
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serve the webhook at this address.")
    ] = "127.0.0.1:8443",
) -> None:
    """Serve the admission webhook that puts pods' training under the agent. The chart runs it."""
    from aiohttp import web

    from hocket.controller.configuration import SHORTEST_TOKEN, tls_context
    from hocket.controller.settings import Settings, split_address
    from hocket.formats.documents import read_bytes
    from hocket.integrations.kubernetes.injection import Injection
    from hocket.integrations.kubernetes.webhook import application

    host, port = parsed("listen", split_address, listen)
    ca, key = (read_bytes(f).decode("utf-8-sig", "replace").strip() for f in (ca_file, key_file))
    if len(key) < SHORTEST_TOKEN:
        raise InputError(f"{key_file}: a key has at least {SHORTEST_TOKEN} characters")
    tls = tls_context(Settings(tls_cert=tls_cert, tls_key=tls_key))
    logging.basicConfig(format="hocket: %(message)s", level=logging.INFO)
    served = application(Injection(image, controller, ca + "\n", key))
    try:
        # An access log would show the secret path.
        web.run_app(served, host=host, port=port, ssl_context=tls, access_log=None, print=None)
    except OSError as error:
        raise InputError(f"--listen {listen}: {error.strerror}") from None


@app.command()
def clean() -> None:
    """Remove the bridge's labels, conditions, taints and HyperNodes, once it has stopped."""
    from hocket.integrations.kubernetes import cleaning
    from hocket.integrations.kubernetes.api import Api
    from hocket.integrations.scheduler import SchedulerError

    try:
        print(f"made {cleaning.clean(Api.of_this_cluster())} changes")
    except SchedulerError as error:
        raise SystemExit(f"hocket: {error}; run this again to finish") from None
