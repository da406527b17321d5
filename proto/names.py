"""The names and comments by which agents, launchers and the Slurm bridge know the same job."""

import hmac
import os
import re
import zlib

PLACE, PLACED, UNPLACED = "hocket:place", "hocket:placed", "hocket:unplaced"
"""A held job's comment asks for a place with the first, which is then replaced by the outcome."""
GRANTED = "hocket:granted"
"""The comment of a Slurm job that runs a grant, so that it is not registered a second time."""

_MAX_NAME = 63


def series_of(job_name: str, array_index: str) -> str:
    """The name that all runs of a batch script share."""
    return fit_for_a_name("-".join(filter(None, ["slurm", job_name, array_index])))


def order_token(operator_token: str) -> str:
    """It serves only `hocket order`, so every user of a cluster may have it."""
    return "order-" + hmac.digest(operator_token.encode(), b"order", "sha256").hex()


def fit_for_a_name(name: str) -> str:
    if len(name) > _MAX_NAME:
        name = f"{name[: _MAX_NAME - 9]}-{zlib.crc32(os.fsencode(name)):08x}"
    return re.sub(r"[^A-Za-z0-9._-]", "-", name).lstrip("._-")
