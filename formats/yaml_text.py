"""YAML as plain values, with scalars left as text so that a host can be named `no` or `010`.

The values are built straight from libyaml's events. PyYAML's own loader is several times slower on
a large fabric, and would need a pass of its own before it to bound the depth and the aliases.
"""

from collections.abc import Hashable
from typing import Any

import yaml

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 2_000_000

_NULLS = frozenset(("", "~", "null"))
_PLAIN_TAGS = (None, "!", "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq")
_MERGE = object()


def parse_yaml(content: bytes) -> Any:
    """The one document in `content`, or a `yaml.YAMLError`."""
    return _Builder(content).document()


def _refusal(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Builder:
    def __init__(self, content: bytes) -> None:
        self._loader: Any = yaml.CSafeLoader(content)
        self._next = self._loader.get_event
        self._anchored: dict[str, tuple[Any, int]] = {}
        self._values = self._aliased = 0

    def document(self) -> Any:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return None
        value = self._value(self._next(), 0)
        self._next()
        if not isinstance(after := self._next(), yaml.StreamEndEvent):
            raise _refusal("a second document starts here; a file holds one", after)
        return value

    def _value(self, event: Any, depth: int) -> Any:
        kind, first = type(event), self._values
        self._values += 1
        if kind is yaml.AliasEvent:
            return self._alias(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            if event.tag == "tag:yaml.org,2002:binary":
                raise _refusal("binary data has no meaning here", event)
            if event.tag not in _PLAIN_TAGS:
                node = yaml.ScalarNode(event.tag, value, event.start_mark, event.end_mark)
                value = self._loader.construct_document(node)
            elif value in _NULLS and event.implicit[0]:
                value = None
        elif depth == MAX_DEPTH:
            raise _refusal(f"nested deeper than {MAX_DEPTH} levels", event)
        elif event.tag not in _PLAIN_TAGS:
            raise _refusal(f"the tag {event.tag[:60]!r} has no meaning here", event)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchored[event.anchor] = value, self._values - first
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchored:
            raise _refusal(f"no finished value has the anchor {event.anchor!r}", event)
        value, size = self._anchored[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _refusal(f"aliases expand past {MAX_ALIASED_VALUES:,} values", event)
        return value

    def _mapping(self, depth: int) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if type(key) is not str and not isinstance(key, Hashable):
                raise _refusal("a key cannot be a list or a mapping", event)
            is_merge = key == "<<" and type(event) is yaml.ScalarEvent and event.implicit[0]
            if (_MERGE if is_merge else key) in mapping:
                raise _refusal(f"the key {key!r} is given twice", event)
            value = self._value(self._next(), depth)
            if is_merge:
                key, value = _MERGE, value if isinstance(value, list) else [value]
                if not all(isinstance(each, dict) for each in value):
                    raise _refusal("`<<` takes a mapping, or a list of them", event)
            mapping[key] = value
        for merged in mapping.pop(_MERGE, ()):
            mapping = merged | mapping
        return mapping
