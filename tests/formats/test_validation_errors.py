"""Messages speak of the user's file, and never in a library's words."""

import re

import pytest

from hocket.formats.errors import InputError
from hocket.formats.schema import typed
from hocket.simulation.document import load_scenario
from hocket.topology.document import load_fabric
from hocket.traffic.traces.profiling import profile_traces

SCENARIO = """\
fabric: {kind: fat-tree, k: 4}
jobs: [{name: a, hosts: [h0, h4], phases: [compute: 1s]}]
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("k: 4", "k: four", "fabric.k: expected a whole number; found 'four'"),
        ("k: 4", "k: 200", "fabric.k: expected at most 128; found '200'"),
        ("name: a", "name: [a]", "jobs[0].name: expected text; found a list"),
        ("name: a", "name: a, pace: maybe", "pace: expected true or false; found 'maybe'"),
        ("name: a", "name: !!binary /w==", "binary data has no meaning here"),
        ("[h0, h4]", "{h0: h4}", "expected a list, such as [a, b]; found keys and values"),
        ("jobs:", "faults: [{at: 1, link: [a, b, c]}]\njobs:", "items must be at most 2, not 3"),
    ],
)
def test_a_wrong_value_is_shown_beside_what_was_expected(tmp_path, old, new, message):
    (file := tmp_path / "s.yaml").write_text(SCENARIO.replace(old, new))
    with pytest.raises(InputError, match=f"{re.escape(message)}$"):
        load_scenario(file)


@pytest.mark.parametrize(("shape", "data"), [(dict[int, int], {"x": 1}), (int | list[int], "x")])
def test_a_place_holds_no_name_of_a_type(shape, data):
    with pytest.raises(InputError, match=r"^top(\.x)?: expected a whole number; found 'x'$"):
        typed(shape, data, "top")


@pytest.mark.parametrize(
    "load", [load_fabric, load_scenario, lambda file: profile_traces([file], None, ())]
)
@pytest.mark.parametrize(
    ("name", "content"),
    [("map.png", b"\x89PNG\r\n\x1a\n\x00\xff"), ("notes.yaml", b"shopping: [milk]")],
)
def test_an_unknown_file_is_called_unknown_and_its_bytes_are_not_shown(
    tmp_path, load, name, content
):
    (file := tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="an unknown kind of file") as caught:
        load(file)
    assert "PNG" not in str(caught.value)
