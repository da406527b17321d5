"""How near etcd is to its quota, past which it takes no write and elects no new Hocket leader."""

import asyncio
import logging
import re
import time
from contextlib import suppress

import aiohttp

from hocket.controller.store.location import EtcdLocation
from hocket.diagnosis.incidents import Incident
from hocket.formats.units import format_bytes

_WARN_AT = 0.5
_READ_EVERY_S = 10.0
_TIMEOUT = aiohttp.ClientTimeout(2.0)
_GAUGES = "etcd_mvcc_db_total_size_in_use_in_bytes", "etcd_server_quota_backend_bytes"

log = logging.getLogger(__name__)


class Quota:
    """Reads the members' metrics, since etcd's API gives the quota only from version 3.6."""

    def __init__(self, location: EtcdLocation) -> None:
        self._location = location
        self._due_at = 0.0
        self._sizes: dict[str, list[float]] = {}
        """The bytes in use and the quota of each member, as it last gave them."""

    async def inspect(self) -> list[Incident]:
        if time.monotonic() >= self._due_at:
            await self._read()
            if not self._sizes and not self._due_at:
                log.warning("no member of etcd gives its metrics, so its quota is not watched")
            self._due_at = time.monotonic() + _READ_EVERY_S
        return [
            Incident(
                "store_filling",
                member,
                f"etcd at {member} uses {format_bytes(used)} of its quota of {format_bytes(quota)};"
                " set its --auto-compaction-retention, or give Hocket --store-compact",
            )
            for member, (used, quota) in self._sizes.items()
            if used > _WARN_AT * quota > 0
        ]

    async def _read(self) -> None:
        tls = self._location.tls
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
            for member in self._location.members:
                url = f"{'https' if tls else 'http'}://{member}/metrics"
                with suppress(aiohttp.ClientError, asyncio.TimeoutError, ValueError):
                    asked = session.get(
                        url, ssl=tls.context if tls else True, allow_redirects=False
                    )
                    async with asked as answer:
                        gauges = dict(re.findall(r"^(etcd_\w+) (\S+)$", await answer.text(), re.M))
                    self._sizes[member] = [float(gauges.get(name, "")) for name in _GAUGES]
