"""A fault, as a scenario file writes it."""

import re
from collections.abc import Sequence
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.schema import Name, Rate, Schema, Seconds, listed, one_of
from hocket.planning.job_spec import JobSpec
from hocket.simulation.faults import FATAL, Failure, Fault, LinkFault, RankFault, Tenant
from hocket.topology.fabric import Fabric, link_of
from hocket.topology.naming import resolve_links
from hocket.topology.paths import Paths

MOST_FLAPS = 1000

_SHARE = re.compile(r"(\d*\.?\d+(?:[eE]-\d+)?)\s*(%?)", re.ASCII)
_OF_LINKS = ("rate", "loss", "flap")
_KEYS_OF = {
    "link": _OF_LINKS,
    "switch": _OF_LINKS,
    "tenant": ("rate",),
    "rank": ("job", "slow", "every", "fail"),
}


def parse_share(value: object) -> float:
    """`2%`, or else `0.02`."""
    text = str(value).strip()
    match = _SHARE.fullmatch(text)
    share = float(match[1]) / (100 if match[2] else 1) if match else 0.0
    if not 0 < share <= 1:
        raise InputError(f"{text[:40]!r} is not a share above 0% and up to 100%, such as 2%")
    return share


Share = Annotated[float, BeforeValidator(parse_share, json_schema_input_type=float | str)]


class FaultEntry(Schema):
    """A fault of a link, a switch or a rank, or another tenant's traffic.

    With no `rate`, `loss` or `flap`, a link or a switch is cut.
    """

    at: Seconds
    """The fault begins at this time."""
    until: Seconds | None = None
    """The fault ends at this time. By default it lasts for good."""
    link: tuple[Name, Name] | None = None
    """The fault is on the link between these two ends. An end such as `l0:swp17` chooses among
    parallel links."""
    switch: Name | None = None
    """The fault is on all of this switch's links."""
    rate: Rate | None = None
    """The links are silently slowed to this rate, or the `tenant` sends at it."""
    loss: Share | None = None
    """The links silently drop this share of the hosts' packets, both ways, as `2%` or `0.02`.
    Routing protocols and LLDP still pass. `100%` is a black hole."""
    flap: Annotated[Seconds, Field(gt=0)] | None = None
    """The links are cut for the first half of every such period, up to 1,000 times. It needs
    `until`."""
    tenant: Annotated[tuple[Name, Name], BeforeValidator(listed)] | None = None
    """One connection of no job sends from the first host to the second, at `rate` or as fast as it
    can."""
    job: Name | None = None
    """The `rank` belongs to this job. A lone job need not be named."""
    rank: Annotated[int, Field(ge=0)] | None = None
    """The fault is in this rank, with `slow` or `fail`."""
    slow: Annotated[Seconds, Field(gt=0)] | None = None
    """The rank computes this much longer in each iteration."""
    every: Annotated[int, Field(ge=1)] | None = None
    """The rank is `slow` only in one iteration of this many."""
    fail: Annotated[Failure, one_of(*get_args(Failure))] | None = None
    """With `hang` the rank stops before a collective, `freeze` stops its process, `crash` kills it,
    and `mismatch` has it call the wrong collective. The last two take no `until`, and `freeze`
    needs a `command`."""

    def build(self, fabric: Fabric, entries: Sequence[JobSpec]) -> Fault:
        if self.until is not None and self.until <= self.at:
            raise FieldError(("until",), "must be later than `at`")
        given = [key for key in type(self).model_fields if key in self.model_fields_set]
        subjects = [key for key in given if key in _KEYS_OF]
        if len(subjects) != 1:
            raise FieldError(
                (), "a fault names either a `link` or a `switch`, a `tenant` or a `rank`"
            )
        own = _KEYS_OF[subjects[0]]
        for key in given:
            if key not in ("at", "until", *subjects, *own):
                raise FieldError((key,), f"the fault of a {subjects[0]} takes {', '.join(own)}")
        if self.rank is not None:
            return self._of_rank(self.rank, entries)
        return self._of_tenant(fabric, *self.tenant) if self.tenant else self._of_links(fabric)

    def _of_links(self, fabric: Fabric) -> LinkFault:
        if self.flap:
            if self.rate or self.loss:
                raise FieldError(("flap",), "give `rate` or `loss` in a fault of its own")
            if self.until is None:
                raise FieldError(("flap",), "say `until` when the link flaps")
            if (self.until - self.at) / self.flap > MOST_FLAPS:
                raise FieldError(("flap",), f"a link can flap at most {MOST_FLAPS:,} times")
        links = tuple(self._links(fabric))
        return LinkFault(self.at, links, self.until, self.rate, self.loss or 0.0, self.flap)

    def _links(self, fabric: Fabric) -> list[int]:
        if self.link:
            try:
                return fabric.links_between(*self.link)[:1] or self._at_ports(fabric, *self.link)
            except InputError as error:
                raise FieldError(("link",), str(error)) from None
        if self.switch not in fabric.switches:
            hint = suggest(str(self.switch), fabric.switches)
            raise FieldError(("switch",), f"the fabric has no switch {self.switch!r}{hint}")
        return [link_of(channel) for channel in fabric.outgoing[str(self.switch)]]

    @staticmethod
    def _at_ports(fabric: Fabric, a: str, b: str) -> list[int]:
        """An end such as `l0:swp17` chooses among parallel links."""
        if a == b or ":" not in a + b:
            raise InputError(f"no link joins {a!r} and {b!r}")
        return resolve_links(fabric, (a, b))[:1]

    def _of_tenant(self, fabric: Fabric, src: str, dst: str) -> Tenant:
        for host in (src, dst):
            if host not in fabric.hosts:
                hint = suggest(host, fabric.hosts)
                raise FieldError(("tenant",), f"the fabric has no host {host!r}{hint}")
        if fabric.hosts[src].server == fabric.hosts[dst].server:
            raise FieldError(
                ("tenant",), "name hosts of two servers, or nothing crosses the fabric"
            )
        if not Paths(fabric).connected(src, dst):
            raise FieldError(("tenant",), f"no path leads from {src!r} to {dst!r}")
        most_bps = fabric.rate_of(src)
        return Tenant(self.at, src, dst, min(self.rate or most_bps, most_bps), self.until)

    def _of_rank(self, rank: int, entries: Sequence[JobSpec]) -> RankFault:
        by_name = {entry.job.name: entry for entry in entries}
        if self.job is None and len(entries) > 1:
            raise FieldError(("rank",), "there are several jobs, so say which `job`")
        name = self.job or entries[0].job.name
        if name not in by_name:
            raise FieldError(("job",), f"there is no job {name!r}{suggest(name, by_name)}")
        if rank >= (ranks := by_name[name].job.profile.ranks):
            raise FieldError(("rank",), f"job {name!r} has the ranks 0 to {ranks - 1}")
        if bool(self.slow) == bool(self.fail):
            failures = ", ".join(get_args(Failure))
            raise FieldError((), f"give a rank either `slow`, a time, or `fail`, one of {failures}")
        if self.every and not self.slow:
            raise FieldError(("every",), "this goes with `slow`")
        if self.fail in FATAL and self.until:
            raise FieldError(("until",), f"a {self.fail} ends its job for good")
        if self.fail == "freeze" and not by_name[name].command:
            raise FieldError(("fail",), "only a `command` has processes to freeze; use hang")
        return RankFault(
            self.at, name, rank, self.fail, self.slow or 0, self.every or 1, self.until
        )
