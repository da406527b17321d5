"""Calls to the API server, in plain JSON. The client's typed models cost more than the rest."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kubernetes import client, config
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError
from yaml import YAMLError

from hocket.formats.errors import InputError
from hocket.integrations.scheduler import SchedulerError

Object = dict[str, Any]

MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"

_CALL_S = 10.0
_PAGE_S = 60.0
_WATCH_S = 60
_PAGE = 500


class RefusalError(SchedulerError):
    """The API server answered, with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server refused: {message}")
        self.status = status


class Api:
    """Any failure is a `SchedulerError`."""

    def __init__(self, configuration: client.Configuration) -> None:
        configuration.retries = False  # The next round is the retry.
        self._client = client.ApiClient(configuration)
        self._client.user_agent = "hocket"

    @classmethod
    def of_this_cluster(cls) -> "Api":
        """The cluster is the one that this pod runs in, or else the kubeconfig's."""
        configuration = client.Configuration()
        is_pod = "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ
        load = config.load_incluster_config if is_pod else config.load_kube_config
        try:
            load(client_configuration=configuration)
        except (config.ConfigException, YAMLError, OSError) as error:
            source = "this pod's service account" if is_pod else config.KUBE_CONFIG_DEFAULT_LOCATION
            raise InputError(f"{source}: {error}") from None
        return cls(configuration)

    def call(
        self, method: str, path: str, body: Object | None = None, kind: str = "application/json"
    ) -> Object:
        with self._request(method, path, {}, _CALL_S, body, kind) as response:
            return dict(json.loads(response.data))

    def pages(self, path: str, selectors: dict[str, str]) -> Iterator[Object]:
        """All the pages are of one version of the list."""
        query = selectors | {"limit": str(_PAGE)}
        while True:
            with self._request("GET", path, query, _PAGE_S) as response:
                page = json.loads(response.data)
            yield page
            if not (rest := page["metadata"].get("continue")):
                return
            query["continue"] = rest

    @contextmanager
    def watch(
        self, path: str, selectors: dict[str, str], version: int
    ) -> Iterator[Iterator[Object]]:
        """The changes after `version`. A watch ends after a minute, so a dead one is noticed."""
        query = selectors | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(version),
            "timeoutSeconds": str(_WATCH_S),
        }
        with self._request("GET", path, query, _WATCH_S + _CALL_S) as response:
            yield map(json.loads, response)

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        timeout_s: float,
        body: Object | None = None,
        kind: str = "application/json",
    ) -> Iterator[Any]:
        request = self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            reply = self._client.call_api(*request, _request_timeout=(_CALL_S, timeout_s))
            with reply.response as response:
                if response.status >= 300:
                    raise RefusalError(response.status, f"{method} {path}: {_cause(response)}")
                yield response
        except (HTTPError, client.ApiException, json.JSONDecodeError) as error:
            # An error's own text has addresses of objects, and would be logged anew each time.
            cause = error.reason if isinstance(error, client.ApiException) else type(error).__name__
            raise SchedulerError(f"the API server does not answer: {cause}") from None


def _cause(response: BaseHTTPResponse) -> str:
    try:
        return str(json.loads(response.data)["message"])
    except (ValueError, KeyError):
        return f"{response.status} {response.reason}"
