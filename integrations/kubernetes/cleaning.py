"""Removing all that the bridge has written, which Helm knows nothing of."""

from collections.abc import Iterator
from http import HTTPStatus

from hocket.integrations.kubernetes import hypernodes, nodes
from hocket.integrations.kubernetes.api import Api, RefusalError
from hocket.integrations.kubernetes.mirror import Write


def clean(api: Api) -> int:
    """Returns the number of writes."""
    writes = list(_writes(api))
    for write in writes:
        api.call(write.method, write.path, write.body, write.kind)
    return len(writes)


def _writes(api: Api) -> Iterator[Write]:
    found = [nodes.node_from(each) for page in api.pages(nodes.PATH, {}) for each in page["items"]]
    # A taint's write is refused once its node has changed, so these go first.
    yield from (nodes.taint_write(node, None) for node in found if node.is_tainted)
    for node in found:
        yield from nodes.label_writes(node, {})
        if node.condition:
            yield nodes.condition_write(node, {"$patch": "delete"})
    try:
        for page in api.pages(hypernodes.PATH, {"labelSelector": hypernodes.SELECTOR}):
            yield from hypernodes.hypernode_writes(
                (), map(hypernodes.hypernode_from, page["items"])
            )
    except RefusalError as error:
        if error.status != HTTPStatus.NOT_FOUND:  # Most clusters have no Volcano.
            raise
