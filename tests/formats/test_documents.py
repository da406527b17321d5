import pytest
from hypothesis import given
from hypothesis import strategies as st

from hocket.formats import documents
from hocket.formats.errors import InputError
from hocket.simulation.document import load_scenario

CLEAN = """\
fabric: {kind: fat-tree, k: 4, link_rate: 100Gbps}
jobs:
  - name: gpt
    hosts: [h0, h4]
    phases:
      - compute: 300ms
      - {collective: all_reduce, size: 2GB, wait: false}
"""


def load(tmp_path, content, name="scenario.yaml"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_scenario(path)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("link_rate", "Link-Rate").replace("all_reduce", "AllReduce"),
        CLEAN.replace("fat-tree", "FatTree").replace("false", "No").replace("100Gbps", "100 G"),
        f"# A title\n---\nversion: 1\n{CLEAN}\n\n",
        CLEAN.replace("- compute: 300ms", "- <<: {compute: 0.3}"),
    ],
    ids=range(6),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    clean, scenario = load(tmp_path, CLEAN), load(tmp_path, saved)
    assert (scenario.entries, scenario.fabric.links) == (clean.entries, clean.fabric.links)


@pytest.mark.parametrize("name", ["no", "010", "1e3", "12:30"])
def test_names_stay_text(tmp_path, name):
    assert load(tmp_path, CLEAN.replace("gpt", name)).jobs[0].name == name


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size:", "szie:", "line 7: jobs[0].phases[1].szie: unknown key; did you mean 'size'?"),
        ("h4", "H4", "line 4: jobs[0].hosts[1]: the fabric has no host 'H4'; did you mean 'h4'?"),
        ("300ms", "soon", "line 6: jobs[0].phases[0].compute: 'soon' is not a time"),
        ("k: 4", "k: 5", "line 1: fabric.k: expected a multiple of 2; found '5'"),
        ("k: 4", "k: 128", "line 1: fabric: larger than 131,072 hosts"),
        ("wait: false", "groups: [[0, 2]]", "line 7: jobs[0].phases[1].groups[0]: no rank 2"),
        ("wait: false", "size: 1GB", "line 7: the key 'size' is given twice"),
        ("    hosts", "\thosts", "line 4: found a tab character"),
        (
            "jobs:",
            "version: 2\njobs:",
            "line 2: version: this Hocket reads formats up to version 1",
        ),
        ("[h0, h4]", "[" * 40 + "]" * 40, "line 4: nested deeper than 32 levels"),
        ("[h0, h4]", "&loop [*loop]", "line 4: no finished value has the anchor"),
    ],
    ids=range(11),
)
def test_an_error_names_the_file_the_place_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError) as error:
        load(tmp_path, CLEAN.replace(old, new))
    assert f"scenario.yaml, {message}" in str(error.value)


def test_limits_are_refused_before_anything_is_built(tmp_path, monkeypatch):
    levels = (f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(30))
    with pytest.raises(InputError, match="aliases expand past"):
        load(tmp_path, "\n".join(["a0: &a0 [x]", *levels]))
    with pytest.raises(InputError, match="nested deeper"):
        load(tmp_path, "[" * 100_000, "scenario.json")
    monkeypatch.setattr(documents, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        load(tmp_path, CLEAN)


JUNK = ["", "[", "{", "}", ":", "-", "null", "0", "-1", "1e999", "[]", "{}", "*a", "!!int x", "\n"]


@given(
    st.lists(
        st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 12), st.sampled_from(JUNK)), max_size=3
    )
)
def test_a_mangled_file_loads_or_gets_an_input_error(tmp_path_factory, edits):
    text = CLEAN
    for start, length, junk in edits:
        text = text[:start] + junk + text[start + length :]
    try:
        outcome = load(tmp_path_factory.getbasetemp(), text).jobs
    except InputError as error:
        outcome = str(error).partition("scenario.yaml")[2]
    assert outcome


def test_anchors_merges_and_nulls_read_as_in_yaml(tmp_path):
    path = tmp_path / "file.yaml"
    path.write_text("a: &a {x: 1, y: ~}\nb: {x: 'null', <<: [*a, {y: 2, z: !!int 3}], '<<': no}")
    assert documents.load_document(path, lambda data: data["b"]) == {
        "x": "null",
        "y": None,
        "z": 3,
        "<<": "no",
    }
