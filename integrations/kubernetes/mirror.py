"""A copy of what matters in one kind of object, kept current by a watch.

The client's own informer keeps whole objects, lists them in one piece, and cannot say whether it is
current. A job that is missing from a copy is taken to have ended, so that must be known.
"""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from threading import Event, Lock, Thread
from typing import Any, Generic, NoReturn, TypeVar

from hocket.integrations.kubernetes.api import Api, Object, RefusalError
from hocket.integrations.scheduler import SchedulerError

T = TypeVar("T")

_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 5.0

log = logging.getLogger(__name__)


class Mirror(Generic[T]):
    """`parse` gives what is kept of an object, or None. `changed` is set when that differs."""

    def __init__(
        self, api: Api, path: str, parse: Callable[[Object], T | None], changed: Event, **query: str
    ) -> None:
        self.tried = Event()
        """It is set once the first list has come, or has failed."""
        self._api, self._path, self._selectors = api, path, query
        self._parse, self._changed = parse, changed
        self._items: dict[str, tuple[int, T]] = {}
        self._version = 0
        self._trouble: str | None = f"{path} has not been listed yet"
        self._lock = Lock()
        Thread(target=self._follow, name=path, daemon=True).start()

    def items(self) -> list[T]:
        """Raises `SchedulerError` unless the copy is current."""
        with self._lock:
            if self._trouble:
                raise SchedulerError(self._trouble)
            return [item for _, item in self._items.values()]

    def note_write(self, written: Object, is_deleted: bool = False) -> None:
        """Take the reply to a write, so that the write is not made again while the watch lags."""
        with self._lock:
            if is_deleted:
                self._items.pop((written.get("details") or written["metadata"])["uid"], None)
            elif _version_of(written) > self._version:
                self._put(written, self._parse(written))

    def _follow(self) -> NoReturn:
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                if not self._version:
                    self._list()
                self._watch()
                retry_s = _FIRST_RETRY_S
            except Exception as error:  # A thread that died would leave a stale copy in use.
                if isinstance(error, RefusalError) and error.status == HTTPStatus.GONE:
                    log.info("the watch of %s has expired, so it is listed again", self._path)
                elif not isinstance(error, SchedulerError):
                    log.exception("cannot follow %s", self._path)
                with self._lock:
                    self._trouble = str(error) or repr(error)
                    if type(error) is not SchedulerError:  # Only a broken watch can be resumed.
                        self._version = 0
                self.tried.set()
                time.sleep(retry_s * random.uniform(0.5, 1))
                retry_s = min(2 * retry_s, _LAST_RETRY_S)

    def _list(self) -> None:
        items = {}
        for page in self._api.pages(self._path, self._selectors):
            for each in page["items"]:
                if (item := self._parse(each)) is not None:
                    items[each["metadata"]["uid"]] = _version_of(each), item
        with self._lock:
            self._items, self._version = items, _version_of(page)

    def _watch(self) -> None:
        with self._api.watch(self._path, self._selectors, self._version) as changes:
            if self._trouble:
                self._trouble = None
                self._changed.set()
                self.tried.set()
            for change in changes:
                kind, each = change["type"], change["object"]
                if kind == "ERROR":
                    raise RefusalError(each["code"], f"the watch of {self._path} has ended")
                item = self._parse(each) if kind in ("ADDED", "MODIFIED") else None
                with self._lock:
                    self._version = _version_of(each)
                    if kind != "BOOKMARK":
                        self._put(each, item)

    def _put(self, each: Object, item: T | None) -> None:
        uid, version = each["metadata"]["uid"], _version_of(each)
        known_version, known = self._items.get(uid, (0, None))
        if version < known_version:
            return
        if item is None:
            self._items.pop(uid, None)
        else:
            self._items[uid] = version, item
        if item != known:
            self._changed.set()


def _version_of(each: Object) -> int:
    return int(each["metadata"]["resourceVersion"])


@dataclass(frozen=True)
class Write:
    """One change to an object. `subject` is the same when the change is tried again."""

    subject: str
    method: str
    path: str
    body: dict[str, Any] | None = None
    kind: str = "application/json"
    news: str = ""
    """What to log once it is made."""
