"""The HTTP listener, which outlives terms as leader and reloads that leave its address alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from hocket.controller.configuration import Configuration
from hocket.controller.settings import split_address
from hocket.controller.web.routes import Site
from hocket.controller.web.watch import Watch
from hocket.formats.errors import InputError

_SHUTDOWN_S = 0.5

log = logging.getLogger(__name__)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A malformed request's error quotes its headers, and anyone could fill the log with them."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log.addFilter(_is_our_fault)


class WebServer:
    """Serves the page, the metrics and the health checks."""

    def __init__(self, config: Configuration) -> None:
        self._site = Site(config)
        self._runner: web.AppRunner | None = None

    async def listen(self, config: Configuration) -> None:
        """Follow a configuration. Connections to an earlier address are closed."""
        before, address = self._site.config, config.settings.http
        if (before.settings.http, before.web_tls) != (address, config.web_tls):
            await self.close()
        self._site.config = config
        if self._runner or address == "off":
            return
        self._runner = runner = web.AppRunner(
            self._site.application(), access_log=None, logger=log, shutdown_timeout=_SHUTDOWN_S
        )
        await runner.setup()
        site = (
            web.UnixSite(runner, address.removeprefix("unix:"), ssl_context=config.web_tls)
            if address.startswith("unix:")
            else web.TCPSite(runner, *split_address(address), ssl_context=config.web_tls)
        )
        try:
            await site.start()
        except OSError:
            await self.close()
            cause = f"--http {address}: in use, or not an address here; give another, or --http off"
            if "http" in config.settings.model_fields_set:
                raise InputError(cause) from None
            # Nobody asked for this address, so it does not keep a second daemon from running.
            log.warning("no web page or metrics: %s", cause)
        else:
            log.info("the web page and metrics are at %s", site.name)

    async def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    @contextmanager
    def leading(self, watch: Watch) -> Iterator[None]:
        """Be ready, and show this term, while the block lasts."""
        self._site.watch = watch
        try:
            yield
        finally:
            self._site.watch = None
