"""Which hosts a job gets, and in what rank order."""

from hocket.planning.placement.choosing import Neighbours, place
from hocket.planning.placement.pools import NoRoomError
from hocket.planning.placement.scenarios import place_scenario

__all__ = ["Neighbours", "NoRoomError", "place", "place_scenario"]
