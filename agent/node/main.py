"""The command `hocket node`. It works in the base install."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from hocket.agent.settings import DEFAULT_CONTROLLER
from hocket.proto.echoes import node_token


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hocket node",
        description="Send echoes over this server's NICs and report their state, without root.",
    )
    parser.add_argument(
        "--controller",
        default=os.environ.get("HOCKET_CONTROLLER") or DEFAULT_CONTROLLER,
        help="Reach the controller at this address, or its replicas at these, with commas "
        "between. [env: HOCKET_CONTROLLER]",
    )
    parser.add_argument(
        "--token-file", type=Path, help="Read the token from this file. [env: HOCKET_TOKEN]"
    )
    parser.add_argument(
        "--ca-file",
        type=Path,
        default=os.environ.get("HOCKET_CA_FILE") or None,
        help="Use TLS, and trust only the certificates in this PEM file. [env: HOCKET_CA_FILE]",
    )
    parser.add_argument(
        "--print-token",
        action="store_true",
        help="Given the operator's token, print the one for nodes, and exit.",
    )
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    token, controllers = (
        os.environ.get("HOCKET_TOKEN", ""),
        options.controller.replace(",", " ").split(),
    )
    try:
        certificates = options.ca_file.read_bytes() if options.ca_file else None
        if options.token_file:
            token = options.token_file.read_bytes().decode("utf-8-sig", "replace")
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}")
    if not ((token := token.strip()).isascii() and token.isprintable()):
        return _refuse(f"{options.token_file or 'HOCKET_TOKEN'}: a token is one line of ASCII")
    if options.print_token:
        if not token:
            return _refuse(
                "--print-token needs the operator's token, in --token-file or HOCKET_TOKEN"
            )
        print(node_token(token))
        return 0
    if not controllers:
        return _refuse("--controller: the address is empty")

    # These load gRPC, which help and refusals can do without.
    from hocket.agent.node.service import Node
    from hocket.proto.leader import LeaderChannel

    logging.basicConfig(format="hocket node: %(message)s")
    node = Node(LeaderChannel(controllers, token, certificates))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: node.stopping.set())
    node.run()
    return 0


def _refuse(message: str) -> int:
    print(f"hocket: {message}", file=sys.stderr)
    return 2
