"""How the daemon is configured: a file, flags that override it, and the checks on both."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from hocket.controller.logs import LogFormat
from hocket.formats.documents import load_document, read_bytes
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import Bytes, Schema, Seconds, Version, validate
from hocket.planning.cluster.inventory import Inventory, load_inventory
from hocket.routing.router import RoutingOptions
from hocket.topology.document import load_fabric
from hocket.topology.fabric import Fabric

SHORTEST_TOKEN = 16

Way = Literal["observe", "hosts", "hybrid", "openflow"]
"""The ways to carry out a plan, in the order of a rollout."""


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:6653")
    return host.strip("[]"), int(port)


def _check_address(address: str) -> str:
    split_address(address)
    return address


def _check_api_address(address: str) -> str:
    return address if address.startswith("unix:") else _check_address(address)


def _check_http_address(address: str) -> str:
    return address if address == "off" else _check_api_address(address)


def is_loopback(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    host, _ = split_address(address)
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Settings(Schema):
    version: Version = 1
    fabric: Path | None = None
    cluster: Path | None = None
    store: str = "hocket.db"
    store_lease: Annotated[int, Field(ge=2, le=300)] = 3
    store_ca: Path | None = None
    store_cert: Path | None = None
    store_key: Path | None = None
    history: Annotated[str, Field(min_length=1)] | None = None
    history_for: Annotated[Seconds, Field(ge=60)] = 14 * 86400.0
    history_size: Annotated[Bytes, Field(ge=1e6)] = 1e9
    history_interval: Annotated[Seconds, Field(ge=1, le=3600)] = 10.0
    listen: Annotated[str, AfterValidator(_check_api_address)] = "127.0.0.1:6650"
    openflow: Annotated[str, AfterValidator(_check_address)] = "127.0.0.1:6653"
    http: Annotated[str, AfterValidator(_check_http_address)] = "127.0.0.1:6680"
    log_format: LogFormat = "text"

    forwarding: Way = "openflow"
    probes: bool | None = None
    probe_replies_per_second: Annotated[float, Field(ge=0.1, le=10_000)] = 10.0
    probe_wait: Annotated[Seconds, Field(ge=0.1, le=25)] = 15.0
    pin_lease: Annotated[Seconds, Field(ge=3, le=65_535)] = 30.0
    link_settle: Annotated[Seconds, Field(ge=0, le=3600)] = 30.0
    take_over: bool = False

    policy: str = "temporal"
    max_paths: Annotated[int, Field(ge=1, le=16)] | None = None
    pace: bool = False
    pace_slack: Annotated[float, Field(ge=0, le=1)] = 0.04
    rule_budget: Annotated[int, Field(ge=0)] | None = None
    planning_memory: Annotated[Bytes, Field(ge=50e6)] = 1.5e9
    shadow: bool = False
    detours: bool = False
    expire_after: Annotated[Seconds, Field(ge=1)] = 120.0
    polls_per_second: Annotated[float, Field(ge=1, le=100_000)] = 500.0

    token_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    switch_ca: Path | None = None
    insecure: bool = False

    @property
    def history_path(self) -> Path | None:
        """By default it lies beside a SQLite store, or with etcd in the current folder."""
        if self.history:
            return None if self.history == "off" else Path(self.history).expanduser().absolute()
        name = self.store
        if "://" in name:
            name = "-".join(filter(None, name.split("/")[3:])) or "hocket"
        return Path(f"{name}.history").expanduser().absolute()

    @property
    def programs_switches(self) -> bool:
        return self.forwarding in ("hybrid", "openflow")

    @property
    def sends_probes(self) -> bool:
        return self.forwarding == "hosts" or bool(self.probes)

    @property
    def routing(self) -> RoutingOptions:
        return RoutingOptions(self.policy, self.max_paths, self.pace, self.rule_budget)


@dataclass(frozen=True)
class Configuration:
    """Settings, with all that they name read and checked."""

    settings: Settings
    routing: RoutingOptions
    fabric: Fabric
    token: str | None = field(default=None, repr=False)
    switch_tls: ssl.SSLContext | None = None
    web_tls: ssl.SSLContext | None = None
    cluster: Inventory = field(default_factory=Inventory)


def read_settings(file: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Read the file, and let the flags override it. A flag that is None was not given."""
    written = load_document(file, lambda data: _from_file(data, file.parent)) if file else {}
    try:
        return validate(Settings, written | {k: v for k, v in flags.items() if v is not None})
    except FieldError as error:
        raise InputError(f"--{str(error.location[0]).replace('_', '-')}: {error.cause}") from None


def configure(file: Path | None, flags: Mapping[str, Any]) -> Configuration:
    settings = read_settings(file, flags)
    if settings.fabric is None:
        raise InputError("name a fabric file, as an argument or as `fabric` in the configuration")
    if settings.forwarding == "hosts" and settings.probes is False:
        raise InputError("--forwarding hosts finds its paths by probes, so they cannot be off")
    if settings.forwarding == "hybrid" and settings.detours:
        raise InputError(
            "--detours is for --forwarding openflow; under hybrid, the routing decides"
        )
    if settings.probes and settings.programs_switches:
        raise InputError("--probes is for --forwarding observe and hosts")
    if settings.history_path == Path(settings.store).expanduser().absolute():
        raise InputError("--history needs a file of its own, and not the store's")
    token = _read_token(settings.token_file)
    _check_exposure(settings, token)
    web_tls = tls_context(settings) if settings.tls_cert else None
    switch_tls = switch_tls_context(settings) if settings.programs_switches else None
    fabric = load_fabric(settings.fabric)
    cluster = load_inventory(settings.cluster, fabric) if settings.cluster else Inventory()
    return Configuration(settings, settings.routing, fabric, token, switch_tls, web_tls, cluster)


def _from_file(data: Any, folder: Path) -> dict[str, Any]:
    """Paths in the file start from its folder."""
    values = validate(Settings, data).model_dump(exclude_unset=True)
    if "store" in values and "://" not in values["store"]:
        values["store"] = str(folder / Path(values["store"]).expanduser())
    if values.get("history") not in (None, "off"):
        values["history"] = str(folder / Path(values["history"]).expanduser())
    return {
        key: folder / value.expanduser() if isinstance(value, Path) else value
        for key, value in values.items()
    }


def _read_token(file: Path | None) -> str | None:
    given = read_bytes(file).decode("utf-8-sig", "replace") if file else os.getenv("HOCKET_TOKEN")
    if not given and not file:
        return None
    token = (given or "").strip()
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InputError(
            f"{file or 'HOCKET_TOKEN'}: a token is one line of at least {SHORTEST_TOKEN} ASCII "
            "characters; `openssl rand -hex 32` makes one"
        )
    return token


def _check_exposure(settings: Settings, token: str | None) -> None:
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise InputError("TLS needs both --tls-cert and --tls-key")
    if settings.insecure:
        return
    for flag, address in (("--listen", settings.listen), ("--http", settings.http)):
        if address != "off" and not is_loopback(address) and not (settings.tls_cert and token):
            raise InputError(
                f"{flag} {address} is not loopback: give --tls-cert, --tls-key and "
                "--token-file, or --insecure"
            )


def switch_tls_context(settings: Settings) -> ssl.SSLContext | None:
    """The TLS for switches' connections. Without it, they may come only from this machine."""
    if settings.switch_ca:
        if not (settings.tls_cert and settings.tls_key):
            raise InputError("TLS needs both --tls-cert and --tls-key")
        return tls_context(settings, settings.switch_ca)
    if not settings.insecure and not is_loopback(settings.openflow):
        raise InputError(
            f"--openflow {settings.openflow} is not loopback: give --tls-cert, --tls-key and "
            "--switch-ca, or --insecure"
        )
    return None


def tls_context(settings: Settings, client_ca: Path | None = None) -> ssl.SSLContext:
    """With `client_ca`, a peer must show a certificate that it signed."""
    assert settings.tls_cert
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    reading = f"{settings.tls_cert} with {settings.tls_key}"
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if client_ca:
            reading = str(client_ca)
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise InputError(f"{reading}: not usable for TLS: {error.strerror}") from None
    return context
