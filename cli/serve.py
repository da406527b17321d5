"""`hocket serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hocket.cli.store import Location, StoreCa, StoreCert, StoreKey


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


def serve(
    context: typer.Context,
    fabric: Annotated[
        Path | None, typer.Argument(help="A fabric, or a scenario that has one.")
    ] = None,
    config: Annotated[Path | None, _option("A YAML file of these settings; flags win.")] = None,
    check: Annotated[bool, _option("Check the configuration, and exit.", "--check")] = False,
    cluster: Annotated[Path | None, _option("The GPUs of each host, for the planner.")] = None,
    listen: Annotated[
        str | None, _option("gRPC, as HOST:PORT or unix:PATH. [default: 127.0.0.1:6650]")
    ] = None,
    http: Annotated[
        str | None,
        _option("Web page and metrics: HOST:PORT, unix:PATH or off. [default: 127.0.0.1:6680]"),
    ] = None,
    log_format: Annotated[str | None, _option("text or json. [default: text]")] = None,
    openflow: Annotated[
        str | None, _option("Where switches connect. [default: 127.0.0.1:6653]")
    ] = None,
    store: Location = None,
    store_lease: Annotated[
        int | None, _option("The seconds after which a replica replaces its leader. [default: 3]")
    ] = None,
    store_ca: StoreCa = None,
    store_cert: StoreCert = None,
    store_key: StoreKey = None,
    history: Annotated[
        str | None, _option("The history's file, or off. [default: the store's, with .history]")
    ] = None,
    history_for: Annotated[str | None, _option("How long history is kept. [default: 14d]")] = None,
    history_size: Annotated[
        str | None, _option("The size past which the oldest history goes. [default: 1GB]")
    ] = None,
    history_interval: Annotated[
        str | None, _option("How often loads and iteration times are recorded. [default: 10s]")
    ] = None,
    forwarding: Annotated[
        str | None, _option("observe, hosts, hybrid or openflow. [default: openflow]")
    ] = None,
    probes: Annotated[
        bool | None, _option("Let agents probe paths under observe. Under hosts they always do.")
    ] = None,
    probe_replies_per_second: Annotated[
        float | None, _option("The ICMP replies that probes may ask of one router. [default: 10]")
    ] = None,
    probe_wait: Annotated[
        str | None, _option("The longest that a new connection waits for probes. [default: 15s]")
    ] = None,
    pin_lease: Annotated[
        str | None, _option("Under hybrid, how long pins outlive the controller. [default: 30s]")
    ] = None,
    link_settle: Annotated[
        str | None, _option("Under hybrid, how long a restored link gets no pin. [default: 30s]")
    ] = None,
    take_over: Annotated[
        bool | None, _option("Under openflow, program even a switch that looks routed.")
    ] = None,
    policy: Annotated[str | None, _option("The routing policy. [default: temporal]")] = None,
    max_paths: Annotated[
        int | None, _option("Split a pair of hosts over up to this many paths. [default: 1]")
    ] = None,
    pace: Annotated[bool | None, _option("Give slots to the jobs that opt in.")] = None,
    pace_slack: Annotated[
        float | None, _option("Make slots this much longer than the model's. [default: 0.04]")
    ] = None,
    rule_budget: Annotated[
        int | None, _option("The most engineered rules on a switch. [default: 4000]")
    ] = None,
    planning_memory: Annotated[
        str | None, _option("The memory that each planning process may take. [default: 1.5GB]")
    ] = None,
    shadow: Annotated[bool | None, _option("Plan and report; install only the base layer.")] = None,
    detours: Annotated[
        bool | None, _option("Allow down-then-up turns after failures. These can deadlock PFC.")
    ] = None,
    expire_after: Annotated[
        str | None, _option("End a job whose agents have been gone this long. [default: 120s]")
    ] = None,
    polls_per_second: Annotated[
        float | None, _option("The budget for reading counters. [default: 500]")
    ] = None,
    token_file: Annotated[Path | None, _option("The operator's token; or HOCKET_TOKEN.")] = None,
    tls_cert: Annotated[Path | None, _option("The daemon's certificate, in PEM.")] = None,
    tls_key: Annotated[Path | None, _option("Its private key.")] = None,
    switch_ca: Annotated[
        Path | None, _option("Use mutual TLS for OpenFlow, with switches that this CA signed.")
    ] = None,
    insecure: Annotated[bool | None, _option("Allow other addresses without TLS.")] = None,
) -> None:
    """Run the controller. SIGHUP reloads its configuration and fabric."""
    import asyncio

    from hocket.controller.settings import Configuration, Settings, configure
    from hocket.controller.store.location import locate

    flags = {key: value for key, value in context.params.items() if key in Settings.model_fields}
    if check:
        configuration = configure(config, flags)
        locate(configuration.settings)
        checked = configuration.fabric
        print(f"good: {len(checked.hosts)} hosts on {len(checked.switches)} switches")
        return

    from hocket.controller.daemon import Daemon
    from hocket.controller.logs import log_to_stderr

    def read_configuration() -> Configuration:
        read = configure(config, flags)
        log_to_stderr(read.settings.log_format, read.token)
        return read

    asyncio.run(Daemon(read_configuration).run_until_signalled())
