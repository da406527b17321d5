"""The datapath ids that a switch's certificate names."""

import re
from collections.abc import Mapping
from typing import Any

_DATAPATH_ID = re.compile(
    r"(?:dpid[:=-](?:0x)?([0-9a-f]{1,16})|([0-9a-f]{16}|[0-9a-f]{2}(?::[0-9a-f]{2}){7}))"
    r"(?: id:.*)?",  # ovs-pki adds this to the name that it is given.
    re.IGNORECASE,
)


def named_datapath_ids(certificate: Mapping[str, Any] | None) -> set[int]:
    """Read the common names and alternative names of a certificate as `ssl` decodes it."""
    if not certificate:
        return set()
    subject = (part for parts in certificate.get("subject", ()) for part in parts)
    names = [name for kind, name in subject if kind == "commonName"]
    names += (
        name for kind, name in certificate.get("subjectAltName", ()) if kind in ("DNS", "URI")
    )
    found = filter(None, map(_DATAPATH_ID.fullmatch, names))
    return {int((match[1] or match[2]).replace(":", ""), 16) for match in found}
