"""The admission webhook. It asks neither the controller nor the API server, and refuses no pod."""

import hmac
import json
import logging
from base64 import b64encode
from hashlib import sha256

from aiohttp import web

from hocket.integrations.kubernetes.api import Object
from hocket.integrations.kubernetes.injection import Injection

_MOST_BYTES = 4_000_000

log = logging.getLogger(__name__)


def path_of(key: str) -> str:
    """Any pod can reach the webhook, so it gives tokens only at a secret path."""
    return "/" + sha256(key.encode()).hexdigest()


def application(injection: Injection) -> web.Application:
    async def review(request: web.Request) -> web.Response:
        if not hmac.compare_digest(
            request.raw_path.partition("?")[0].encode(errors="replace"), path
        ):
            raise web.HTTPNotFound
        try:
            asked = (await request.json())["request"]
            response = {"uid": asked["uid"], "allowed": True}
        except (ValueError, KeyError, TypeError):
            raise web.HTTPBadRequest(text="this is not an AdmissionReview\n") from None
        if patch := _patch_for(asked, injection):
            encoded = b64encode(json.dumps(patch).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": encoded}
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    path, app = path_of(injection.key).encode(), web.Application(client_max_size=_MOST_BYTES)
    app.add_routes([web.get("/healthz", health), web.post("/{path}", review)])
    return app


def _patch_for(asked: Object, injection: Injection) -> list[Object]:
    try:
        pod = asked["object"]
        pod["metadata"]["namespace"] = asked["namespace"]
        return injection.patch_for(pod)
    except (KeyError, TypeError, AttributeError) as error:
        # A pod comes here before it is validated. The API server will say what is wrong with it.
        log.warning("a pod is left as it is, since it cannot be read: %r", error)
        return []
