"""Settings made ready for use: checked against each other and the fabric, with secrets and TLS."""

import os
import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hocket.controller.settings import Settings, fabric_of, is_loopback, read_settings
from hocket.formats.documents import read_bytes
from hocket.formats.errors import InputError, suggest
from hocket.planning.cluster.inventory import Inventory, load_inventory
from hocket.routing.options import RoutingOptions
from hocket.topology.fabric import Fabric

SHORTEST_TOKEN = 16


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


def configure(file: Path | None, flags: Mapping[str, Any]) -> Configuration:
    settings = read_settings(file, flags)
    fabric = fabric_of(settings)
    if fabric.is_routed and "forwarding" not in settings.model_fields_set:
        settings = settings.model_copy(update={"forwarding": "observe"})
    _check_forwarding(settings, fabric)
    if settings.history_path == Path(settings.store).expanduser().absolute():
        raise InputError("--history needs a file of its own, and not the store's")
    token = _read_token(settings.token_file)
    _check_exposure(settings, token)
    _check_prometheus_access(settings, fabric)
    web_tls = tls_context(settings) if settings.tls_cert else None
    switch_tls = switch_tls_context(settings) if settings.programs_switches else None
    cluster = load_inventory(settings.cluster, fabric) if settings.cluster else Inventory()
    return Configuration(settings, settings.routing, fabric, token, switch_tls, web_tls, cluster)


def _check_forwarding(settings: Settings, fabric: Fabric) -> None:
    way = settings.forwarding
    if way == "hosts" and settings.probes is False:
        raise InputError("--forwarding hosts finds its paths by probes, so they cannot be off")
    if way in ("bgp", "hybrid") and settings.detours:
        raise InputError(
            f"--detours is for --forwarding openflow; under {way}, the routing decides"
        )
    if settings.probes and way not in ("observe", "hosts"):
        raise InputError("--probes is for --forwarding observe and hosts")
    if way == "openflow" and fabric.is_routed:
        raise InputError(
            f"{settings.fabric}: this fabric is routed (it has gateways, or several subnets), and "
            "OpenFlow forwarding would take over its switches and drop the gateways' ARP and BGP. "
            "Leave --forwarding out to observe it, or give hosts, bgp or hybrid"
        )
    if way in ("bgp", "hybrid") and not fabric.is_routed:
        raise InputError(
            f"{settings.fabric}: --forwarding {way} is for switches that route, and this "
            "fabric has no gateway and no link with addresses"
        )
    if settings.sends_probes and not fabric.switch_by_address:
        raise InputError(
            f"{settings.fabric}: a probe names a router by its address, and this fabric gives "
            "none. Add the links' `addresses` or the switches' `loopback`, or use "
            "--forwarding observe without --probes"
        )


def _check_prometheus_access(settings: Settings, fabric: Fabric) -> None:
    if not settings.prometheus:
        return
    for switch in (settings.prometheus_switches or {}).values():
        if switch not in fabric.switches:
            hint = suggest(switch, fabric.switches)
            raise InputError(f"--prometheus-switches: the fabric has no switch {switch!r}{hint}")
    if bool(settings.prometheus_user) != bool(settings.prometheus_password_file):
        raise InputError("--prometheus-user and --prometheus-password-file go together")
    if settings.prometheus_user and settings.prometheus_token_file:
        raise InputError("give --prometheus-token-file or --prometheus-user, and not both")
    url = urlsplit(settings.prometheus)
    is_private = url.scheme == "https" or is_loopback(f"{url.hostname}:80")
    if prometheus_authorization(settings) and not (is_private or settings.insecure):
        raise InputError("--prometheus would get its secret unencrypted: use https, or --insecure")
    if settings.prometheus_ca:
        prometheus_tls(settings)


def prometheus_authorization(settings: Settings) -> str | None:
    """The value of the Authorization header, from the files as they are now."""
    file = settings.prometheus_token_file or settings.prometheus_password_file
    if file is None:
        return None
    secret = read_bytes(file).decode("utf-8-sig", "replace").strip()
    if not (secret and secret.isprintable()):
        raise InputError(f"{file}: expected one line, with the token or the password")
    if settings.prometheus_token_file:
        return f"Bearer {secret}"
    return f"Basic {b64encode(f'{settings.prometheus_user}:{secret}'.encode()).decode()}"


def prometheus_tls(settings: Settings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.prometheus_ca)
    except OSError as error:
        ca = settings.prometheus_ca
        raise InputError(f"{ca}: not usable for TLS: {error.strerror}") from None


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
