"""The searches, under the names that docs/api.md gives them."""

from hocket.planning.sailor.search import Choice, search, throughput_table
from hocket.planning.sizing.goal import Goal, NoPlanError
from hocket.planning.sizing.parallelism import JobChoice, search_job

__all__ = ["Choice", "Goal", "JobChoice", "NoPlanError", "search", "search_job", "throughput_table"]
