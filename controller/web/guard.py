"""Who may read the page and the metrics, and what a browser may do with them."""

from base64 import b64decode

from aiohttp import web

from hocket.controller.api.access import Gate
from hocket.controller.configuration import Configuration
from hocket.controller.settings import is_loopback

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Server": "hocket",
}


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def check_host(request: web.Request, config: Configuration) -> None:
    """Any site can point its own name at 127.0.0.1, and then read us through its visitor."""
    address = config.settings.http
    if address.startswith("unix:") or not is_loopback(address):
        return
    try:
        named_loopback = is_loopback(f"{request.url.host}:1")
    except ValueError:
        named_loopback = False
    if not named_loopback:
        raise web.HTTPMisdirectedRequest(
            text="on loopback, the Host header must be localhost or a loopback address\n"
        )


def check_token(request: web.Request, config: Configuration) -> None:
    token = _token_of(request)
    if Gate(config.token).is_operator(token):
        return
    # Also 401 for a job's token, since a browser asks again only after that.
    raise web.HTTPUnauthorized(
        headers={"WWW-Authenticate": 'Basic realm="Hocket"'},
        text="this needs the operator's token: as a bearer token, or as any user's password\n",
    )


def _token_of(request: web.Request) -> str:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip() if scheme.lower() == "bearer" else ""
    try:
        return b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""
