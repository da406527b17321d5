"""Where the settings say that the store is, and whether it may be reached that way."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from hocket.controller.settings import Settings, is_loopback, split_address
from hocket.formats.documents import read_bytes
from hocket.formats.errors import InputError

_FORM = "etcd://HOST:PORT,HOST:PORT[/PREFIX], or etcds:// for TLS"
_URL = re.compile(r"(etcds?)://([\w.:,\[\] -]+)((?:/[\w.-]+)*)/?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Tls:
    """These are in PEM. With no `ca`, gRPC's own list of public authorities is trusted."""

    ca: bytes | None
    key: bytes | None = field(repr=False)
    cert: bytes | None
    context: ssl.SSLContext
    """It holds the same three, for reading etcd's metrics."""


@dataclass(frozen=True)
class EtcdLocation:
    members: tuple[str, ...]
    prefix: str
    tls: Tls | None
    lease_s: int
    compacts: bool | None
    """By default Hocket compacts only a cluster that holds nobody else's keys."""

    def __str__(self) -> str:
        return f"{'etcds' if self.tls else 'etcd'}://{','.join(self.members)}{self.prefix}"


def locate(settings: Settings) -> Path | EtcdLocation:
    url = _URL.fullmatch(settings.store)
    # No message repeats a URL that was not understood, since it may hold a password.
    if "://" in settings.store and not url:
        hint = "; etcd takes --store-cert here, not a password" if "@" in settings.store else ""
        raise InputError(f"--store: expected a SQLite file or {_FORM}{hint}")
    secure = bool(url and url[1].lower() == "etcds")
    if not secure and (settings.store_ca or settings.store_cert or settings.store_key):
        raise InputError("--store-ca, --store-cert and --store-key need --store etcds://...")
    if not url:
        return Path(settings.store).expanduser()
    members = tuple(member.strip() for member in url[2].split(","))
    for member in members:
        try:
            split_address(member)
        except InputError:
            raise InputError(f"--store: each member needs a host and a port: {_FORM}") from None
        if not (secure or settings.insecure or is_loopback(member)):
            raise InputError(f"--store: {member} is not loopback: use etcds://, or --insecure")
    tls = _read_tls(settings) if secure else None
    prefix = url[3] or "/hocket"
    return EtcdLocation(members, prefix, tls, settings.store_lease, settings.store_compact)


def _read_tls(settings: Settings) -> Tls:
    ca, key, cert = settings.store_ca, settings.store_key, settings.store_cert
    if bool(cert) != bool(key):
        raise InputError("a certificate for etcd needs both --store-cert and --store-key")
    # Given a bad file, gRPC would only fail to connect.
    reading = str(ca)
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            reading = f"{cert} with {key}"
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InputError(f"{reading}: not usable for TLS: {error.strerror}") from None
    ca_pem, key_pem, cert_pem = (read_bytes(file) if file else None for file in (ca, key, cert))
    return Tls(ca_pem, key_pem, cert_pem, context)
