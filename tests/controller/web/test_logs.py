import json
import logging
import sys

import pytest

from hocket.controller.logs import LineFormatter
from hocket.controller.network.links import LinkHealth
from support.fabrics import generated

TOKEN = 'a "token" (of.*some) length'


def failure(message):
    try:
        raise ValueError(message)
    except ValueError:
        return logging.makeLogRecord(
            {"msg": "%s", "args": (message,), "exc_info": sys.exc_info(), "levelname": "ERROR"}
        )


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_secrets_are_hidden_in_messages_and_tracebacks(log_format):
    record = failure(f"{TOKEN}, job-{'0f' * 32} and etcd://root:p@ss@store:2379/hocket")
    line = LineFormatter(log_format, TOKEN).format(record)
    assert line.count("[hidden], [hidden] and etcd://[hidden]@store:2379/hocket") == 2


def test_no_text_can_forge_a_line():
    record = failure("a\nb\rc\u2028d\x85e\x1b[31m")
    first, *traceback = LineFormatter("text", None).format(record).splitlines()
    assert first.endswith(r"ERROR a\nb\rc\u2028d\x85e\x1b[31m")
    assert all(line.startswith("    ") for line in traceback)
    (line,) = LineFormatter("json", None).format(record).splitlines()
    assert json.loads(line)["message"] == record.getMessage()


def test_a_line_about_a_link_names_it_in_a_field(caplog):
    fabric = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1)
    LinkHealth(fabric, lambda: None).set_drained([3])
    line = json.loads(LineFormatter("json", None).format(caplog.records[-1]))
    assert (line["level"], line["link"]) == ("warning", str(fabric.links[3]))
