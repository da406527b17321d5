import socket
import ssl
from base64 import b64encode

import pytest

from hocket.controller.configuration import configure
from hocket.formats.errors import InputError
from support.certificates import issue
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon, fetch

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
TOKEN = "the-operators:own-token"
GUARDED = (
    "/",
    "/static/main.js",
    "/metrics",
    "/data/live",
    "/data/history/window",
    "/data/fabric",
    "/data/job?name=gpt",
)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def basic(password):
    return {"Authorization": "Basic " + b64encode(f"anyone:{password}".encode()).decode()}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    (folder / "token").write_text(TOKEN)
    with WebDaemon(folder, FABRIC, token_file=folder / "token", policy="ecmp") as daemon:
        daemon.job_token = daemon.call("SubmitJob", ring_request("gpt", "h0 h2"), TOKEN).token
        yield daemon


@pytest.mark.parametrize("path", GUARDED)
def test_only_the_operators_token_reads(daemon, path):
    assert daemon.job_token.startswith("job-")
    garbled = [{"Authorization": text} for text in ("Basic", "Basic é", "Basic /w==", TOKEN)]
    for headers in ({}, bearer("wrong"), bearer(daemon.job_token), basic("wrong"), *garbled):
        answer = fetch(daemon.http, path, headers)
        assert answer.status == 401
        assert answer.headers["WWW-Authenticate"].startswith("Basic")
    assert fetch(daemon.http, path, bearer(TOKEN)).status == 200
    assert fetch(daemon.http, path, basic(TOKEN)).status == 200


def test_health_and_readiness_need_no_token(daemon):
    assert [fetch(daemon.http, path).status for path in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost", 200),
        ("LOCALHOST:8080", 200),
        ("[::1]:6680", 200),
        ("example.com", 421),
        ("localhost.example.com:6680", 421),
        ("127.0.0.1.example.com", 421),
        ("[", 421),
        ("", 421),
    ],
)
def test_on_loopback_the_host_header_must_name_loopback(daemon, host, status):
    assert fetch(daemon.http, "/data/live", bearer(TOKEN) | {"Host": host}).status == status


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/", 200),
        ("/data/switch?name=nobody", 404),
        ("/data/explanation", 404),
        ("/data/switch?name=h0", 404),
        ("/data/host?name=l0", 404),
        ("/data/server?name=nobody", 404),
        ("/data/link/8", 404),
        ("/data/link/-1", 404),
        ("/static/../server.py", 404),
    ],
)
def test_every_answer_carries_the_content_policy(daemon, path, status):
    answer = fetch(daemon.http, path, bearer(TOKEN))
    assert answer.status == status
    policy = answer.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert answer.headers["X-Content-Type-Options"] == "nosniff"


def test_nothing_can_be_posted(daemon):
    assert fetch(daemon.http, "/data/live", bearer(TOKEN), method="POST").status == 405


def test_a_malformed_request_is_refused_and_not_logged(daemon, caplog):
    host, port = daemon.http.split(":")
    with socket.create_connection((host, int(port)), timeout=30) as peer:
        peer.sendall(f"GET / HTTP/1.1\r\nAuthorization Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in peer.recv(100)
    assert fetch(daemon.http, "/healthz").status == 200
    assert not caplog.text


def test_another_address_needs_tls_and_a_token(tmp_path):
    certificate, key = issue(tmp_path, "daemon")
    (tmp_path / "token").write_text(TOKEN)
    flags = LocalDaemon(tmp_path, FABRIC, http="0.0.0.0:6680").flags
    tls, token = {"tls_cert": certificate, "tls_key": key}, {"token_file": tmp_path / "token"}
    for too_little in ({}, tls, token):
        with pytest.raises(InputError, match=r"--http 0\.0\.0\.0:6680 is not loopback"):
            configure(None, flags | too_little)
    assert configure(None, flags | tls | token).web_tls
    assert not configure(None, flags | {"insecure": True}).web_tls


def test_with_a_certificate_the_page_is_served_over_tls_alone(tmp_path):
    authority, _ = issue(tmp_path, "authority")
    certificate, key = issue(tmp_path, "daemon", "authority")
    flags = {"tls_cert": certificate, "tls_key": key, "switch_ca": authority, "policy": "ecmp"}
    with WebDaemon(tmp_path, FABRIC, **flags) as daemon:
        trusting = ssl.create_default_context(cafile=authority)
        assert fetch(daemon.http, "/metrics", tls=trusting).status == 200
        with pytest.raises(ConnectionError):
            fetch(daemon.http, "/metrics")
