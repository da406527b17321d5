"""What each path answers. Everything only reads."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from hocket.controller.configuration import Configuration
from hocket.controller.web import guard, history_views, job_views, metrics, views
from hocket.controller.web.incident_views import incident_view
from hocket.controller.web.watch import Watch
from hocket.controller.workers import WorkerError
from hocket.formats.errors import InputError

_STATIC = Path(__file__).with_name("static")
_OPEN_PATHS = ("/healthz", "/readyz")
_FRESH_S = 0.5
_FABRIC_FRESH_S = 60.0
_EXPLANATION_FRESH_S = 3.0


class Site:
    """The handlers, which answer 503 for the controller's data while this replica follows."""

    def __init__(self, config: Configuration) -> None:
        self.config = config
        self.watch: Watch | None = None
        """What there is to show, while this replica leads."""

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._admit])
        app.on_response_prepare.append(guard.add_headers)
        app.add_routes(
            [
                web.get("/", self._page),
                web.static("/static", _STATIC),
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
                web.get("/metrics", self._metrics),
                web.get("/data/fabric", self._fabric),
                web.get("/data/live", self._live),
                web.get("/data/placement", self._placement),
                web.get("/data/incident", self._incident),
                web.get("/data/job", self._job),
                web.get("/data/switch", self._switch),
                web.get("/data/host", self._host),
                web.get("/data/server", self._server),
                web.get("/data/explanation", self._explanation),
                web.get(r"/data/link/{link:[0-9]{1,9}}", self._link),
                web.get("/data/history/{view:window|moment|jobs}", self._history),
            ]
        )
        return app

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        guard.check_host(request, self.config)
        if request.path not in _OPEN_PATHS:
            guard.check_token(request, self.config)
        try:
            return await handler(request)
        except InputError as error:
            raise web.HTTPNotFound(text=str(error)) from None

    def _leader(self) -> Watch:
        if self.watch is None:
            raise web.HTTPServiceUnavailable(text="This replica is not leading.\n")
        return self.watch

    async def _page(self, _: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        """Switches are not waited for: a load balancer sends them only to a ready replica."""
        self._leader()
        return web.Response(text="ok\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        watch = self.watch
        body = await (
            watch.shared("metrics", _FRESH_S, lambda: metrics.scrape(watch))
            if watch
            else metrics.scrape(None)
        )
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _fabric(self, _: web.Request) -> web.Response:
        return await self._json(
            "fabric",
            lambda watch: asyncio.to_thread(views.fabric_view, watch.network.fabric, watch.term),
            _FABRIC_FRESH_S,
        )

    async def _live(self, _: web.Request) -> web.Response:
        return await self._json("live", views.live_view)

    async def _placement(self, _: web.Request) -> web.Response:
        return await self._json(("placement", self._leader().revision), views.placement_view)

    async def _switch(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")
        if name not in self._leader().network.fabric.switches:
            raise InputError("the fabric has no switch of that name")
        return await self._json(("switch", name), lambda watch: views.switch_view(watch, name))

    async def _host(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")
        if name not in self._leader().network.fabric.hosts:
            raise InputError("the fabric has no host of that name")
        return await self._json(("host", name), lambda watch: views.hosts_view(watch, [name]))

    async def _server(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")
        if not (server := self._leader().network.fabric.servers.get(name)):
            raise InputError("the fabric has no server of that name")
        hosts = server.nics + server.other_nics
        return await self._json(("server", name), lambda watch: views.hosts_view(watch, hosts))

    async def _job(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")
        if name not in self._leader().jobs.registry.records:
            return await self._past("run", history_views.Query.of({"job": name}))
        return await self._json(("job", name), lambda watch: job_views.job_view(watch, name))

    async def _explanation(self, request: web.Request) -> web.Response:
        name = self._job_named(request)
        return await self._json(
            ("explanation", name, self._leader().revision),
            lambda watch: job_views.explanation_view(watch, name),
            _EXPLANATION_FRESH_S,
        )

    async def _link(self, request: web.Request) -> web.Response:
        link = int(request.match_info["link"])
        if link >= len(self._leader().network.fabric.links):
            raise InputError(f"the fabric has no link {link}")
        return await self._json(("link", link), lambda watch: views.link_view(watch, link))

    async def _incident(self, request: web.Request) -> web.Response:
        """This term's incidents are at hand, and earlier ones are in the history."""
        incidents, key = self._leader().network.incidents, request.query.get("key", "")
        for incident in (*incidents.latest, *incidents.ended()):
            if incident.key == key:
                return web.json_response(incident_view(incident))
        return await self._past("incident", history_views.Query.of({"text": key}))

    async def _history(self, request: web.Request) -> web.Response:
        return await self._past(request.match_info["view"], history_views.Query.of(request.query))

    async def _past(self, name: str, query: history_views.Query) -> web.Response:
        watch = self._leader()

        async def encoded() -> bytes:
            try:
                async with watch.explaining:
                    return await watch.archive.ask(history_views.encoded, name, query)
            except (InputError, WorkerError) as error:  # What is not known is an answer too.
                return json.dumps({"unknown": str(error)}).encode()

        body = await watch.shared((name, query), _FRESH_S, encoded)
        return web.Response(body=body, content_type="application/json")

    def _job_named(self, request: web.Request) -> str:
        name = request.query.get("name", "")
        if name not in self._leader().jobs.registry.records:
            raise InputError("no job of that name is running")
        return name

    async def _json(
        self,
        key: Hashable,
        view: Callable[[Watch], Awaitable[views.Document]],
        fresh_s: float = _FRESH_S,
    ) -> web.Response:
        watch = self._leader()

        async def encoded() -> bytes:
            return json.dumps(await view(watch), separators=(",", ":"), allow_nan=False).encode()

        body = await watch.shared(key, fresh_s, encoded)
        return web.Response(body=body, content_type="application/json")
