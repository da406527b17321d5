"""The names under which Hocket marks Kubernetes' objects, and values that Kubernetes accepts."""

import re
from hashlib import sha256

from hocket.formats.errors import InputError

AGENT = "hocket/agent"
"""A label of a namespace or a pod, which is `enabled` or `disabled`."""
SERIES = "hocket/series"
"""A pod's annotation: the name that its job's runs share, where each has a name of its own."""
OWN_LABELS = "hocket/labels"
"""A node's annotation, which lists the labels that Hocket wrote and so may remove."""
TAINT = "hocket/fabric-fault"
CONDITION = "FabricFault"
INCIDENT = "hocket/incident"
MANAGED_BY = "app.kubernetes.io/managed-by"

_MOST_CHARACTERS = 63
_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_PART}(\.{_PART})*/)?{_NAME}")


def label_keys(text: str) -> tuple[str, ...]:
    keys = tuple(text.replace(",", " ").split())
    for key in keys:
        if not _KEY.fullmatch(key):
            raise InputError(f"{key[:80]!r} is not a label's key, such as example.com/leaf")
        if keys.count(key) > 1:
            raise InputError(f"{key!r} is given twice")
    return keys


def label_value(name: str) -> str:
    return name if re.fullmatch(_NAME, name) else object_name(name)


def object_name(name: str) -> str:
    """A name that must be altered gets a digest, so that two never become one."""
    if len(name) <= _MOST_CHARACTERS and re.fullmatch(_PART, name):
        return name
    stem = re.sub("[^a-z0-9]+", "-", name.lower())[: _MOST_CHARACTERS - 9]
    return f"{stem}-{digest(name)[:8]}".lstrip("-")


def digest(*parts: str) -> str:
    return sha256(repr(parts).encode()).hexdigest()


def reason_of(kind: str) -> str:
    """A kind of incident as Kubernetes writes reasons, such as `LinkDown`."""
    return kind.title().replace("_", "")
