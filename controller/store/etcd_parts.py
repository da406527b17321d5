"""How values of any size and number lie in etcd, whose transactions are small.

Writes are numbered, and a value is stored in parts, as `state/KEY:WRITE:PART`. A key's value is
that of its highest write that is committed. So a large write can put its parts a few at a time,
take effect in the one step that commits its number, and remove the old parts afterwards.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

EVERYTHING = ("state/", "state0")
"""A span of names: the first, and the one after the last."""
PART_BYTES = 256_000
_DELETED = "deleted"

Span = tuple[str, str]
Entry = tuple[str, bytes]


def parts_of(key: str, write: int, value: str | None) -> list[Entry]:
    if value is None:
        return [(_stem(key, write) + _DELETED, b"")]
    data = value.encode()
    return [
        (f"{_stem(key, write)}{start // PART_BYTES:06d}", data[start : start + PART_BYTES])
        for start in range(0, len(data) or 1, PART_BYTES)
    ]


def replaced_by(key: str, write: int, deletes: bool) -> Span:
    """Give the parts that are of no more use once that write is committed."""
    return _stem(key, 0), _stem(key, write + deletes)


class Parts:
    """What etcd holds, from entries in the order of their names."""

    def __init__(self, entries: Iterable[Entry], committed: int) -> None:
        self._committed = committed
        self._keys: defaultdict[str, dict[int, dict[str, bytes]]] = defaultdict(dict)
        for name, data in entries:
            key, write, part = name.removeprefix(EVERYTHING[0]).split(":")
            self._keys[unquote(key)].setdefault(int(write), {})[part] = data

    def values(self) -> dict[str, str]:
        latest = {key: writes.get(self._latest(key)) for key, writes in self._keys.items()}
        return {
            key: b"".join(parts.values()).decode(errors="backslashreplace")
            for key, parts in latest.items()
            if parts and _DELETED not in parts
        }

    def leftovers(self) -> Iterator[Span]:
        """Find the parts left by large writes that were cut short, before or after a commit."""
        for key, writes in self._keys.items():
            latest = self._latest(key)
            if max(writes) > self._committed:
                yield _stem(key, self._committed + 1), _stem(key, max(writes) + 1)
            deletes = _DELETED in writes.get(latest, ())
            if deletes or min(writes) < latest:
                yield replaced_by(key, latest, deletes)

    def _latest(self, key: str) -> int:
        return max((write for write in self._keys[key] if write <= self._committed), default=0)


def _stem(key: str, write: int) -> str:
    return f"{EVERYTHING[0]}{quote(key)}:{write:016d}:"
