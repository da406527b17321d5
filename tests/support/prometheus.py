"""A real Prometheus, and a small HTTP server to stand at either side of it."""

import json
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from hocket.emulation.waiting import wait_for
from support.daemons import free_address
from support.web import fetch


@contextmanager
def serving(answer, tls=None):
    """Gives an address. `answer` turns a request's headers and body into a status and a text."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer(self.headers, body)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(text.encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def started(command, log):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def prometheus_command(folder, config, address):
    (folder / "prometheus.json").write_text(json.dumps(config))
    return [
        "prometheus",
        f"--config.file={folder / 'prometheus.json'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address={address}",
        "--scrape.discovery-reload-interval=100ms",
    ]


@contextmanager
def prometheus(folder, config):
    address = free_address()
    with started(prometheus_command(folder, config, address), folder / "prometheus.log"):
        wait_for(lambda: query(address, "up"), "Prometheus's first scrape", 60)
        yield address


def query(address, expression):
    """The series, of which there are none while Prometheus starts."""
    with suppress(OSError):
        answer = fetch(address, f"/api/v1/query?{urlencode({'query': expression})}")
        if answer.status == 200:
            return json.loads(answer.text)["data"]["result"]
    return []
