import re

import pytest

from hocket.formats.errors import InputError
from hocket.formats.job_traces import SACCT, read_recorded_jobs
from hocket.simulation.document import scenario_from_document

REQUEUED = [
    "500|2025-03-01T08:00:00|1-00:00:00|gres/gpu=16,node=2",
    "500|2025-03-02T08:00:10|01:00:00|gres/gpu=16,node=2",
    "501|2025-03-01T09:00:00|02:00:00|gres/gpu=8,node=1",
]
WEEK = """JobID|Submit|Start|Elapsed|AllocTRES|NodeList
7|2025-03-01T07:00:00|2025-03-01T08:00:00|01:00:00|gres/gpu=4,node=2|server[0,3]
8|2025-03-01T07:10:00|2025-03-01T09:00:00|00:10:00|gres/gpu=1,node=1|server1
9|2025-03-01T07:20:00|2025-03-01T08:30:00|01:00:00|gres/gpu=1,node=1|server1
10|2025-03-01T07:30:00|Unknown|00:00:00||None assigned
"""


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "trace").write_text("\n".join(lines))
        return read_recorded_jobs(tmp_path / "trace")

    return read


@pytest.mark.parametrize("lines", [REQUEUED, REQUEUED[::-1], REQUEUED + REQUEUED[:1]])
def test_each_run_of_a_requeued_job_counts_once(read, lines):
    runs = read("JobID|Submit|Elapsed|AllocTRES", *lines)
    assert [run.name for run in runs] == ["500", "501", "500.2"]
    assert sum(run.gpus * run.duration_s for run in runs) == 416 * 3600
    assert " -D " in SACCT


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("job_id,name", ["1", "2"]),
        ("other,name", ["pretrain", "pretrain.2"]),
        ("job,x", ["1", "2"]),
    ],
)
def test_jobs_may_share_a_name(read, header, names):
    runs = read(f"{header},submit,duration,gpus", "1,pretrain,0,60,1", "2,pretrain,9,60,1")
    assert [run.name for run in runs] == names


def test_an_id_with_a_point_is_a_step_only_beside_its_job(read):
    rows = (f"{name}|0|60|gres/gpu=1" for name in ("7", "7.0", "8.0"))
    assert [run.name for run in read("JobID|Submit|Elapsed|AllocTRES", *rows)] == ["7", "8.0"]


def test_a_column_that_is_not_used_may_come_twice(read):
    [run] = read(
        "JobID|Submit|Elapsed|ElapsedRaw|AllocTRES|End|End", "1|0|1:00|3600|gres/gpu=8|a|b"
    )
    assert (run.gpus, run.duration_s) == (8, 3600)


@pytest.mark.parametrize(
    "times",
    [
        ("0", "86400"),
        ("2025-03-12T08:00:00Z", "2025-03-13T09:00:00+01:00"),
        ("2025/03/12 8:00", "2025/03/13 8:00"),
        ("3/12/2025 8:00 AM", "3/13/2025 8:00 AM"),
        ("12.03.2025 08:00", "13.03.2025 08:00"),
        ("12 Mar 2025 08:00", "March 13 2025 08:00"),
        ("2025-03-12", "2025-03-13"),
    ],
)
def test_times_as_spreadsheets_write_them(read, times):
    runs = read("submit,duration,gpus", *(f"{time},2h,1" for time in times))
    assert [(run.submitted_s, run.duration_s) for run in runs] == [(0, 7200), (86400, 7200)]


@pytest.mark.parametrize(
    ("rows", "doubt"),
    [
        (("45717.333333,3600", "45718.333333,3600"), "could be a spreadsheet's days, or seconds"),
        (("45717,3600", "45718,3600"), "could be a spreadsheet's days, or seconds"),
        (("0,0.041667", "60,1.5"), "0.041667 could be a spreadsheet's days"),
        (("1740816000000,60", "1740816900000,60"), "could be milliseconds"),
        (("3/1/2025 8:00,60", "3/2/2025 8:00,60"), "could have its day or its month first"),
    ],
)
def test_a_time_that_could_mean_two_things_is_refused_by_its_doubt(read, rows, doubt):
    with pytest.raises(InputError, match=f"line 2, column .*{re.escape(doubt)}"):
        read("submit,duration,gpus", *(f"{row},1" for row in rows))


def test_a_heading_can_say_that_such_numbers_are_seconds(read):
    runs = read("submit_seconds,duration,gpus", "45717,60,1", "45718,60,1")
    assert [run.submitted_s for run in runs] == [0, 1]


def replayed(folder, text):
    (folder / "week.txt").write_text(text)
    fabric = {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 4, "rails": 2}
    mix = [{"name": "ddp", "phases": [{"compute": 1}]}]
    arrivals = {"trace": "week.txt", "mix": mix}
    document = {"fabric": fabric, "arrivals": arrivals, "placement": "recorded"}
    return scenario_from_document(document, folder).entries


def test_runs_are_replayed_when_and_where_they_ran(tmp_path):
    assert [(e.job.name, e.start_s, e.job.hosts) for e in replayed(tmp_path, WEEK)] == [
        ("7", 0, ("h0", "h1", "h6", "h7")),
        ("9", 1800, ("h2",)),
        ("8", 3600, ("h3",)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("server[0,3]", "server[0,9]", "line 2: the fabric has no host 'server9'"),
        ("server[0,3]", "server0", "line 2: the job has 4 GPUs on server0, and the fabric 2"),
        ("server[0,3]", "server[0,+", "line 2, column NodeList: this list is cut short"),
        ("NodeList", "State", "the columns node_list; from Slurm, use"),
    ],
)
def test_a_place_that_cannot_be_replayed_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        replayed(tmp_path, WEEK.replace(old, new))


def test_a_run_that_was_under_way_at_one_export_counts_once_and_whole(read):
    header, row = "JobID|Submit|Start|Elapsed|AllocTRES", "1|0|{}|{}|gres/gpu=8"
    rows = [row.format(5, "01:00:00"), header, row.format(5, "03:00:00")]
    runs = read(header, *rows, row.format(20_000, "03:00:00"))
    assert [(run.name, run.duration_s) for run in runs] == [("1", 10_800), ("1.2", 10_800)]


def test_a_duration_as_pandas_writes_it(read):
    assert read("submit,duration,gpus", "0,1 days 02:00:00,8")[0].duration_s == 26 * 3600


def test_an_open_quotation_mark_does_not_swallow_the_rest(read):
    with pytest.raises(InputError, match="line 3: a quotation mark is never closed"):
        read("JobID|Name|Submit|Elapsed|AllocTRES", *(f"1|{n}|0|9|gres/gpu=8" for n in 'a"b'))


def test_a_row_of_totals_is_no_job(read):
    runs = read("job_id,submit,duration,gpus", "1,0,60,8", "2,5,60,8", "Total,5,120,16")
    assert [run.name for run in runs] == ["1", "2"]
