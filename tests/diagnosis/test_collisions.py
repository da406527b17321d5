import pytest

from hocket.diagnosis.collisions import collisions
from support.history import FABRIC, routed
from support.jobs import ring


@pytest.mark.parametrize(("size_bytes", "colliding"), [(2.5e5, {("gpt", "t5")}), (8, set())])
def test_a_connection_that_is_as_good_as_idle_collides_with_nothing(size_bytes, colliding):
    jobs = ring("gpt", "h0 h2", size_bytes=2.5e5), ring("t5", "h1 h3", size_bytes=size_bytes)
    routes = {flow: way for job in jobs for flow, way in routed(job, "s0").routes.items()}
    assert {each.jobs for each in collisions(FABRIC, jobs, routes)} == colliding
