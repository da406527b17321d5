"""The daemon's life: open the store, lead, serve, and reload or stop on a signal."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from hocket.controller.api.server import serving_api
from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.interface import StartForwarding
from hocket.controller.forwarding.ways import open_forwarding
from hocket.controller.pipeline import Pipeline
from hocket.controller.store.base import Store, StoreError, Term
from hocket.controller.store.location import locate
from hocket.controller.store.opening import store_at
from hocket.controller.store.renames import open_records
from hocket.controller.tasks import every, run_together
from hocket.controller.web.server import WebServer
from hocket.controller.workers import start_fork_server
from hocket.formats.errors import InputError

_STORE_RETRY_S = 1.0
_FOLDER_CHECK_S = 0.5
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
_THREAD_SLICE_S = 0.001

log = logging.getLogger(__name__)


class Daemon:
    """Runs one pipeline for each term as leader."""

    def __init__(self, read_configuration: Callable[[], Configuration]) -> None:
        self.config = read_configuration()
        self.pipeline: Pipeline | None = None
        """The stages, while this replica leads."""
        self._read_configuration = read_configuration
        self._last_good: Configuration | None = None
        self._reloaded = asyncio.Event()
        self._web = WebServer(self.config)

    async def run_until_signalled(self) -> None:
        # Each agent and each switch holds a descriptor.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        # By default the collector walks every stream and rule several times a second under load.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        # The event loop waits this long for a busy thread, after each of its system calls.
        sys.setswitchinterval(_THREAD_SLICE_S)
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        folder = Path.cwd()

        def reload() -> None:
            _stay_in(folder)
            self.reload()

        loop.add_signal_handler(signal.SIGHUP, reload)
        staying = every(_FOLDER_CHECK_S, lambda _: _stay_in(folder))
        await run_together(self.run(), stop.wait(), staying)
        log.info("stopped; the switches forward as they were left")

    async def run(self) -> None:
        start_fork_server()  # A follower too must be ready to plan at once when it takes over.
        try:
            await self._serve_each_configuration()
        finally:
            await self._web.close()

    async def _serve_each_configuration(self) -> None:
        while True:
            self._reloaded.clear()
            config = self.config
            try:
                await self._web.listen(config)
                await run_together(self._serve(config), self._reloaded.wait())
            except InputError as error:
                if self._last_good in (None, config):
                    raise
                log.error("kept the old configuration: %s", error)
                self.config = self._last_good or config

    def reload(self) -> None:
        """Restart in place, which loses nothing: the switches keep forwarding meanwhile."""
        try:
            config = self._read_configuration()
            locate(config.settings)
        except InputError as error:
            log.error("kept the old configuration: %s", error)
        else:
            # A follower has served nothing yet, but its configuration is one to go back to.
            self.config, self._last_good = config, self._last_good or self.config
            log.info("reloading the configuration")
            self._reloaded.set()

    async def _serve(self, config: Configuration) -> None:
        """Serve one term. Each opens the store anew, so that no late write lands in the next."""
        store = store_at(locate(config.settings))
        try:
            async with open_forwarding(config) as start, store.lead() as term:
                await run_together(self._lead(config, store, term, start), term.lost.wait())
            log.warning("no longer the leader")
        except StoreError as error:
            log.warning("no longer the leader: %s", error)
            await asyncio.sleep(_STORE_RETRY_S)
        finally:
            await store.close()

    async def _lead(
        self, config: Configuration, store: Store, term: Term, start: StartForwarding
    ) -> None:
        settings = config.settings
        pipeline = Pipeline(config, await open_records(store, config.fabric), term, start)
        async with AsyncExitStack() as serving:
            serving.callback(pipeline.stop_workers)
            await serving.enter_async_context(serving_api(settings, pipeline.services()))
            serving.enter_context(self._web.leading(pipeline.watch()))
            log.info(
                "serving %d switches: %s, gRPC on %s, policy %s",
                len(config.fabric.switches),
                f"OpenFlow on {settings.openflow}"
                if settings.programs_switches
                else f"forwarding {settings.forwarding}",
                settings.listen,
                settings.policy,
            )
            self.pipeline, self._last_good = pipeline, config
            try:
                await pipeline.run()
            finally:
                self.pipeline = None


def _stay_in(folder: Path) -> None:
    """The current folder is often the store's, and may be deleted or moved with it.

    No worker starts in a deleted folder, and a reload would find a stale store in a moved one.
    """
    with suppress(FileNotFoundError):
        if Path.cwd() == folder:
            return
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
