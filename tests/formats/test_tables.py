import pytest

from hocket.formats.errors import InputError
from hocket.formats.tables import read_table


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_table(path, {"job_id": ["job"], "seconds": []})
    return [(row.text("job_id"), row.number("seconds")) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "job_id,seconds\na,1.5\nb,20\n",
        "\ufeffjob_id,seconds\r\na,1.5\r\nb,20",
        "job_id,seconds\ra,1.5\rb,20\r",
        "Job ID;SECONDS\na;1,5\nb;2E1\n",
        "job,job_id,seconds,end,end\na,a,1.5,x,y\njob,job_id,seconds,end,end\nb,b,20,,\n",
        "seconds\tjob\n1.5\ta\n20\tb\n",
        'Jobs of May, by team\n\n,job_id, seconds,,\n, "a", 1.5 ,,\n,,,,\n\n,b,20\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [("a", 1.5), ("b", 20)]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("job_id;second\na;1\n", "no header row with the columns seconds$"),
        ("job,job_id,seconds\na,b,1\n", "line 2: the columns job and job_id mean the same"),
        ("job_id,seconds\n\na,1,5\n", "line 3: 3 cells under 2 headings"),
        ("job_id,seconds\na\n", "line 2, column seconds: this cell is empty"),
        ('job_id,seconds\na,"1,500"\n', "could be thousands or a fraction"),
        ("job_id;seconds\na;1.500\n", "could be thousands or a fraction"),
        ("job_id,seconds\na,1e999\n", "not a plain number"),
        ("job_id,seconds\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_table_names_the_place_and_the_cause(tmp_path, content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, content)
