"""The order in which people count names: eth2 before eth10."""

import re

_DIGITS = re.compile(r"([0-9]{1,18})")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A key for sorting. Only equal names have equal keys."""
    parts = _DIGITS.split(name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
