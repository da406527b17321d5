"""NCCL's variables, read from where NCCL reads them (`src/misc/param.cc`)."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

SYSTEM_FILE = Path("/etc/nccl.conf")

# These are the variables that change which NICs talk to which.
_TEXTS = ("NCCL_ALGO", "NCCL_NET", "NCCL_PROTO")
_NUMBERS = (
    "NCCL_CROSS_NIC",
    "NCCL_IB_DISABLE",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_PXN_LEVEL",
    "NCCL_PAT_ENABLE",
    "NCCL_PXN_DISABLE",
)
_LONGEST_VALUE = 1023
_C_INTEGER = re.compile(r"\s*([+-]?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([0-9]+))", re.ASCII)


def with_nccl_files(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment as NCCL sees it. The first value of a name wins, even an empty one.

    The order is the environment, then NCCL_CONF_FILE or else ~/.nccl.conf, then /etc/nccl.conf.
    """
    merged = dict(environ)
    in_home = f"{environ['HOME']}/.nccl.conf" if "HOME" in environ else ""
    for path in filter(None, (environ.get("NCCL_CONF_FILE") or in_home, str(SYSTEM_FILE))):
        with suppress(OSError):
            for line in os.fsdecode(Path(path).read_bytes()).split("\n"):
                # NCCL strips neither spaces nor quotes, so `NCCL_ALGO = Ring` sets nothing.
                name, equals, value = line.removesuffix("\r").partition("=")
                if equals and name.startswith("NCCL_"):
                    merged.setdefault(name, value[:_LONGEST_VALUE])
    return merged


def nccl_number(environ: Mapping[str, str], name: str, default: int) -> int:
    """Read a number as C's `strtoll` does: the digits that lead, in any base, or else 0."""
    if not (text := environ.get(name, "")[:_LONGEST_VALUE]):
        return default
    if not (match := _C_INTEGER.match(text)):
        return 0
    sign, hexadecimal, octal, decimal = match.groups()
    number = int(
        sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10
    )
    return number if abs(number) < 2**63 else default


def reported_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that are set, of those that the controller's model of NCCL honours."""
    environ = with_nccl_files(environ)
    texts = {name: environ.get(name, "")[:_LONGEST_VALUE] for name in _TEXTS}
    numbers = {name: str(nccl_number(environ, name, 0)) for name in _NUMBERS if environ.get(name)}
    return numbers | {name: text for name, text in texts.items() if text and text.isascii()}
