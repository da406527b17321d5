"""`hocket fabric test`."""

from collections import defaultdict
from typing import Annotated

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import progress_on_stderr

_LINKS_LISTED = 5
_REPORTS_S = 60


def preflight(
    seconds: Annotated[
        float, typer.Option(min=5, max=300, help="Test for this many seconds.")
    ] = 20,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Test each NIC and link through the nodes. Exits 1 if any is bad, or could not be tested."""
    from hocket.proto.v1.node_pb2 import TestFabricRequest

    with remote.controller(address, token, ca_file) as stub, progress_on_stderr("testing"):
        timeout_s = seconds + _REPORTS_S + remote.TIMEOUT_S
        result = stub.TestFabric(TestFabricRequest(seconds=seconds), timeout=timeout_s)
    if as_json:
        remote.print_message(result)
    else:
        for incident in result.incidents:
            print(f"bad: {incident.summary}")
        by_reason = defaultdict(list)
        for each in result.untested:
            by_reason[each.reason].append(each.link)
        for reason, links in by_reason.items():
            more = f" and {len(links) - _LINKS_LISTED:,} more" * (len(links) > _LINKS_LISTED)
            print(f"untested: {', '.join(links[:_LINKS_LISTED])}{more}: {reason}")
        if not (result.incidents or result.untested):
            print(f"good: no fault was found on {result.links:,} links")
        print(
            f"Each link that was tested passed at least {result.fewest_echoes:,} echoes each way. "
            f"{result.links_in_use:,} that jobs may use got only their usual ones.\n"
            f"The rate was measured on {result.rates_measured:,} links, and only read from a port "
            f"on {result.speeds_read:,}. It is unknown on "
            f"{result.links - result.rates_measured - result.speeds_read:,}."
        )
    raise typer.Exit(1 if result.incidents or result.untested else 0)
