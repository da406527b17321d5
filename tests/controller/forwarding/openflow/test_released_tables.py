"""An upgrade finds the rules of version 0.1.0 right as they are, and only adds those for UDP."""

from hashlib import sha256
from itertools import product

import pytest

from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.rules import UDP_PRIORITIES
from hocket.routing.plan import Flow, PathShare
from hocket.topology.paths import Paths
from support.fabrics import AWKWARD
from support.model_tables import compile_all

# What that version's compiler gave for the cases below.
DIGESTS = {
    "fat-tree": "a8b0a386dc009ac8",
    "damaged": "38f4457fa3df5378",
    "parallel": "0875d2a8061ff607",
    "three spines": "22192c3cf2c570cd",
    "shared cores": "6e05a0495e22e468",
    "ring": "9731f4051188614f",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_no_rule_that_the_released_version_left_is_changed_or_removed(name):
    fabric, digest = AWKWARD[name], sha256()
    first, *_, last = fabric.hosts
    there, back = list(Paths(fabric).between(first, last))[:2], Paths(fabric).between(last, first)
    routes = {
        Flow("stock", first, last): tuple(PathShare(path, 1 / len(there)) for path in there),
        Flow("ports", last, first): (PathShare([*back][-1], 1.0),),
    }
    links = range(len(fabric.links))
    failures = [(), *((link,) for link in links), *((link, links[-1]) for link in links)]
    for port_classes, detours in product((False, True), repeat=2):
        compiler = Compiler(fabric, port_classes, detours)
        compiler.set_choosing_ports({"ports"})
        compiler.set_routes(routes)
        for down in failures:
            compiler.set_down(frozenset(down))
            lines = [
                f"{switch} {key} {action}"
                for switch, table in compile_all(compiler).desired.tables.items()
                for key, action in table.items()
                if key.priority not in UDP_PRIORITIES
            ]
            digest.update("".join(sorted(lines)).encode())
    assert digest.hexdigest()[:16] == DIGESTS[name]
