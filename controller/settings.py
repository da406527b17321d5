"""The daemon's settings, and how they are read from a file and the flags that override it."""

from collections.abc import Mapping
from ipaddress import IPv4Network, ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from hocket.controller.logs import LogFormat
from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.schema import Bytes, Schema, Seconds, Version, validate
from hocket.routing.options import RoutingOptions, Way
from hocket.topology.document import load_fabric
from hocket.topology.fabric import Fabric

Quantity = Literal[
    "sent_bytes",
    "received_bytes",
    "is_up",
    "speed_bps",
    "carrier_changes",
    "errors",
    "discards",
    "ecn_marks",
    "pauses",
    "sampled_at",
]
"""What Prometheus is asked of each port."""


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


def _check_prometheus(url: str) -> str:
    """The URL is never quoted, since it may hold a password."""
    if "@" in url:
        raise InputError("leave the password out of the URL, and give --prometheus-password-file")
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        is_good = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_good = False
    if not is_good or parts.query or parts.fragment:
        raise InputError("expected a URL with no query, such as https://prometheus:9090")
    return parts.geturl().rstrip("/").removesuffix("/query").removesuffix("/api/v1")


def _mapping(value: Any) -> Any:
    """A flag gives a mapping as YAML."""
    try:
        return yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise InputError("expected a YAML mapping, such as {key: 'value'}") from None


def _check_quantities(queries: dict[str, str]) -> dict[str, str]:
    known = get_args(Quantity)
    for name in queries.keys() - set(known):
        hint = suggest(name, known) or f"; the names are {', '.join(known)}"
        raise InputError(f"no query is called {name!r}{hint}")
    if queries.get("sent_bytes") == "" or queries.get("sampled_at") == "":
        raise InputError("sent_bytes and sampled_at cannot be empty")
    return queries


_Texts = Annotated[dict[str, str], BeforeValidator(_mapping)]
_Label = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Settings(Schema):
    """Each is a key of the configuration file, and a flag with its docstring as the help."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    version: Version = 1
    """The file is written in this version of the format."""
    fabric: Path | None = None
    """The controller serves the fabric in this file, or in this scenario."""
    cluster: Path | None = None
    """This file gives the GPUs of each host, for the planner."""
    listen: Annotated[str, AfterValidator(_check_api_address)] = "127.0.0.1:6650"
    """The gRPC API listens here, at HOST:PORT or unix:PATH."""
    openflow: Annotated[str, AfterValidator(_check_address)] = "127.0.0.1:6653"
    """Switches connect to this HOST:PORT."""
    http: Annotated[str, AfterValidator(_check_http_address)] = "127.0.0.1:6680"
    """The web page and the metrics are served here: HOST:PORT, unix:PATH or off."""
    log_format: LogFormat = "text"
    """The log's lines are written in this format."""

    store: str = "hocket.db"
    """The state is kept in this SQLite file, or in etcd[s]://HOST:PORT,HOST:PORT[/PREFIX]. The
    prefix defaults to /hocket, and each fabric needs its own."""
    store_lease: int = Field(default=3, ge=2, le=300)
    """A replica replaces a silent leader after this many seconds. Keep it above twice etcd's
    election timeout."""
    store_compact: bool | None = None
    """Compact all of etcd's history. By default, only if it holds nobody else's keys."""
    store_ca: Path | None = None
    """This CA signed etcd's certificates. Without it, public CAs are trusted."""
    store_cert: Path | None = None
    """This certificate is shown to etcd. Passwords are not supported."""
    store_key: Path | None = None
    """This file holds the private key of the certificate for etcd."""
    history: Annotated[str, Field(min_length=1)] | None = None
    """The history is kept in this SQLite file, or is off. By default it is the store's file with
    .history added. With etcd it is named after the prefix, in the current folder."""
    history_for: Seconds = Field(default="14d", ge=60, validate_default=True)
    """The history's records are deleted when they are this old."""
    history_size: Bytes = Field(default="1GB", ge=1e6, validate_default=True)
    """The oldest records are deleted once the history is this large."""
    history_interval: Seconds = Field(default=10.0, ge=1, le=3600)
    """Loads and iteration times are recorded this often."""

    forwarding: Way = "openflow"
    """Plans are carried out in this way. For a routed fabric the default is observe."""
    heal: bool = True
    """Move traffic off a faulty link that stays up, where the jobs gain by it."""
    probes: bool | None = None
    """Let agents probe paths under observe. Under hosts they always do."""
    probe_replies_per_second: float = Field(default=10.0, ge=0.1, le=10_000)
    """Probes may ask one router for this many ICMP replies a second."""
    probe_replies_per_host: float = Field(default=1.0, ge=0.1, le=10_000)
    """A router gives one host this many ICMP replies a second. Linux and SONiC give one."""
    probe_wait: Seconds = Field(default=15.0, ge=0.1, le=25)
    """A new connection waits at most this long for probes."""
    echoes_per_second: float = Field(default=100.0, ge=1, le=1000)
    """`hocket node` sends this many echoes a second from each NIC."""
    echo_port: int = Field(default=6700, ge=1024, le=65_000)
    """Nodes use 16 UDP ports, starting from this one."""
    echo_dscp: int = Field(default=0, ge=0, le=63)
    """Echoes carry this DSCP. Give the jobs', so that they share a queue."""
    pin_lease: Seconds = Field(default=30.0, ge=3, le=65_535)
    """Under hybrid, pins outlive the controller by this long."""
    link_settle: Seconds = Field(default=30.0, ge=0, le=3600)
    """Under hybrid, a restored link gets no pin for this long."""
    bgp_password_file: Path | None = None
    """Under bgp, this file holds the password of the sessions with the switches."""
    bgp_switches: _Texts | None = None
    """The speaker reaches these switches here and not at their loopbacks: {leaf1: 10.9.0.1}."""
    bgp_as: int = Field(default=4_294_967_294, ge=1, le=4_294_967_294)
    """The speaker has this AS number, which no switch may have."""
    bgp_beacons: IPv4Network = IPv4Network("198.18.0.0/15")
    """The next hops of host routes come from this range, which the fabric must not use."""
    bgp_hold: int = Field(default=9, ge=3, le=3600)
    """Host routes outlive a frozen controller or speaker by this many seconds."""
    take_over: bool = False
    """Under openflow, program even a switch that looks routed."""

    policy: str = "temporal"
    """The router uses this policy, such as temporal, least-loaded or ecmp."""
    max_paths: Annotated[int, Field(ge=1, le=16)] | None = None
    """A pair of hosts is split over at most this many paths. By default it may have one for each
    steerable connection."""
    pace: bool = False
    """Give slots to the jobs that opt in."""
    pace_slack: float = Field(default=0.04, ge=0, le=1)
    """Make slots longer than the model's by this share."""
    rule_budget: Annotated[int, Field(ge=0)] | None = None
    """A switch gets at most this many engineered rules or host routes, by default 4000."""
    planning_memory: Bytes = Field(default="1.5GB", ge=50e6, validate_default=True)
    """Each planning process may take this much memory."""
    shadow: bool = False
    """Plan and report, but steer nothing. Under openflow the switches are still taken over."""
    detours: bool = False
    """Allow down-then-up turns after failures. These can deadlock PFC."""
    expire_after: Seconds = Field(default=120.0, ge=1)
    """End a job whose agents have been gone for this many seconds."""
    polls_per_second: float = Field(default=500.0, ge=1, le=100_000)
    """The switches get at most this many requests a second for their counters."""

    prometheus: Annotated[str, AfterValidator(_check_prometheus)] | None = None
    """Read the switches' counters from the Prometheus at this URL."""
    prometheus_preset: Literal["node_exporter", "openconfig"] = "node_exporter"
    """Prometheus's series and labels are named as this exporter names them."""
    prometheus_match: str = ""
    """These label matchers pick this fabric's switches, as job="switches" might."""
    prometheus_switch_label: _Label | None = None
    """This label names a switch, in place of the preset's."""
    prometheus_port_label: _Label | None = None
    """This label names a port, in place of the preset's."""
    prometheus_switches: _Texts | None = None
    """This maps the label values that are not a switch's name or address to switches, as in
    {10.9.0.1: leaf1}."""
    prometheus_queries: Annotated[_Texts, AfterValidator(_check_quantities)] | None = None
    """This PromQL replaces the preset's, as in {errors: ifInErrors}."""
    prometheus_interval: Seconds = Field(default=5.0, ge=0.1, le=60)
    """Rounds of queries to Prometheus are at least this far apart."""
    prometheus_token_file: Path | None = None
    """This file holds a bearer token for Prometheus."""
    prometheus_user: str | None = None
    """Prometheus is asked as this user, with basic authentication."""
    prometheus_password_file: Path | None = None
    """This file holds the password of the user for Prometheus."""
    prometheus_ca: Path | None = None
    """This CA signed Prometheus's certificate."""

    token_file: Path | None = None
    """This file holds the operator's token, which may also be given in HOCKET_TOKEN."""
    tls_cert: Path | None = None
    """This PEM file holds the controller's certificate."""
    tls_key: Path | None = None
    """This file holds the private key of the controller's certificate."""
    switch_ca: Path | None = None
    """Use mutual TLS for OpenFlow, with switches that this CA signed."""
    insecure: bool = False
    """Allow addresses other than loopback without TLS."""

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
        return RoutingOptions(
            self.policy, self.max_paths, self.pace, self.rule_budget, forwarding=self.forwarding
        )


def read_settings(file: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Read the file, and let the flags override it. A flag that is None was not given."""
    written = load_document(file, lambda data: _from_file(data, file.parent)) if file else {}
    try:
        return validate(Settings, written | {k: v for k, v in flags.items() if v is not None})
    except FieldError as error:
        raise InputError(f"--{str(error.location[0]).replace('_', '-')}: {error.cause}") from None


def fabric_of(settings: Settings) -> Fabric:
    if settings.fabric is None:
        raise InputError("name a fabric file, as an argument or as `fabric` in the configuration")
    return load_fabric(settings.fabric)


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
