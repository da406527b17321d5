"""What the workers' fork server runs once, so that each worker starts with its kernels loaded."""

import gc

import hocket.controller.api.history_answers
import hocket.controller.api.planner_messages
import hocket.controller.jobs.submission
import hocket.controller.nodes.surveyor
import hocket.controller.status.history.writer
import hocket.planning.cluster.rates  # noqa: F401
from hocket.controller.network.routing_session import warm_up
from hocket.controller.settings import Settings

warm_up(Settings().routing)
gc.freeze()  # A collection in a worker would otherwise copy every shared page.
