"""An explanation as an API message."""

from hocket.controller.api.state import route_messages
from hocket.controller.status.diagnosis import Explanation
from hocket.proto.v1 import operations_pb2 as pb
from hocket.topology.fabric import Fabric


def explanation_message(fabric: Fabric, told: Explanation) -> pb.Explanation:
    message = pb.Explanation(
        measured_seconds=told.measured_s,
        predicted_seconds=told.predicted_s,
        ideal_seconds=told.ideal_s,
        candidates=told.candidates,
    )
    for finding in told.findings:
        channel = None if finding.channel is None else fabric.channels[finding.channel]
        message.findings.add(
            cause=finding.cause,
            cost_seconds=finding.cost_s,
            summary=finding.summary,
            link=(channel.src, channel.dst) if channel else (),
            neighbour=finding.neighbour,
            phase=finding.phase,
            rank=finding.rank,
        )
    for option in told.options:
        message.options.add(paths=route_messages(fabric, option.route), seconds=option.seconds)
    return message
